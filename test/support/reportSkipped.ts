import { whyMissing } from "./storeServers.ts"

/** A vitest global setup: after the run, it says which servers' tests were skipped, and why. */
export default () => (): void => {
  if (process.env.MCP_SESSIONS_REQUIRE_SERVERS === "1") return
  for (const kind of ["postgres", "redis", "nginx"] as const) {
    const reason = whyMissing(kind)
    if (reason) console.warn(`Skipped the tests that need ${kind}: ${reason}.`)
  }
}
