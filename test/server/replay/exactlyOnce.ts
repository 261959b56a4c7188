/**
 * The full run of what `exactlyOnce.test.ts` does in small. Exits with 1 if a call ran twice, ran though it was said not
 * to, or failed where cuts were the only fault and the store is lossless.
 *
 *     npx tsx test/server/replay/exactlyOnce.ts [calls, 10000 by default] [memory|sqlite|postgres|redis…]
 */
import { type StoreKind, startStore } from "../../support/storeServers.ts"
import { throughCuts } from "./throughCuts.ts"

const [count = "10000", ...asked] = process.argv.slice(2)
const calls = Number(count)

for (const kind of asked.length > 0 ? asked : ["memory", "sqlite", "postgres", "redis"]) {
  const store = kind === "memory" ? undefined : await startStore(kind as StoreKind)
  try {
    for (const kills of [0, 3]) {
      for (const protocol of ["legacy", "modern"] as const) {
        const { wrong, ...tally } = await throughCuts({ store: store?.url, protocol, calls, kills })
        const isGood = wrong.length === 0 && (tally.succeeded === calls || kills > 0 || kind === "redis")
        console.log(isGood ? "pass" : "FAIL", kind, protocol, `${kills} kills`, JSON.stringify(tally), ...wrong)
        if (!isGood) process.exitCode = 1
      }
    }
  } finally {
    await store?.dispose()
  }
}
