/**
 * Runs a range of seeds of the small profile, and exits with 1 if any breaks an invariant. Of a single seed it prints the
 * scenario and the trace.
 *
 *     npx tsx test/simulation/replay/seeds.ts FIRST [LAST]
 */
import { simulate } from "./simulate.ts"

const PROGRESS_INTERVAL = 5000

const [first = 1, last = first] = process.argv.slice(2).map(Number)
if (!Number.isSafeInteger(first) || !Number.isSafeInteger(last)) throw new Error("Give the first seed, and the last.")

const seen = new Map<string, number>()
let failed = 0
for (let seed = first; seed <= last; seed++) {
  const outcome = await simulate(seed)
  if (first === last) console.log([JSON.stringify(outcome.scenario), ...outcome.trace].join("\n"))
  for (const { invariant, detail } of outcome.violations) console.log(`Seed ${seed} broke "${invariant}": ${detail}`)
  for (const kind of outcome.seen) seen.set(kind, (seen.get(kind) ?? 0) + 1)
  if (outcome.violations.length > 0) failed++
  if (seed % PROGRESS_INTERVAL === 0) console.log(`Up to seed ${seed}: ${failed} failed`)
}
const count = last - first + 1
const { user, system } = process.cpuUsage()
console.log(
  `Seeds that met: ${[...seen]
    .sort()
    .map(([kind, seeds]) => `${kind} ${seeds}`)
    .join(", ")}`
)
console.log(`${count} seeds, ${failed} failed, ${((user + system) / 1000 / count).toFixed(1)} ms of CPU each`)
process.exitCode = failed > 0 ? 1 : 0
