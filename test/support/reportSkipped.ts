import { whyNoChromium } from "../cli/support/chromium.ts"
import { ENVIRONMENTS, type Environment, whyNotInstalled } from "../foreign/support/installed.ts"
import { areLeftOut, areRequired } from "./outsidePrograms.ts"
import { whyMissing } from "./storeServers.ts"

/** A vitest global setup: after the run, it says which servers' tests were skipped, and why. */
export default () => (): void => {
  if (areRequired()) return
  if (areLeftOut()) {
    const programs = "PostgreSQL, PgBouncer, Redis, nginx, Chromium, Python or gopls"
    console.warn(
      `Skipped the tests that need ${programs}, and half of the proxy's pairs of transports. \`npm run test:all\` runs them too.`
    )
    return
  }
  for (const kind of ["postgres", "pgbouncer", "redis", "nginx"] as const) {
    const reason = whyMissing(kind)
    if (reason) console.warn(`Skipped the tests that need ${kind}: ${reason}.`)
  }
  if (whyNoChromium) console.warn(`Skipped the tests that need Chromium: ${whyNoChromium}.`)
  for (const [environment, servers] of Object.entries(ENVIRONMENTS)) {
    const reason = whyNotInstalled(environment as Environment)
    if (reason) console.warn(`Skipped the tests that need ${servers}: ${reason}.`)
  }
}
