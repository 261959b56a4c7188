/** Debian's Chromium, or the one in `CHROMIUM`, kept on loopback. */
import { existsSync, mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import type { Browser } from "playwright-core"
import { skipsProgram } from "../../support/outsidePrograms.ts"

const EXECUTABLE = process.env.CHROMIUM ?? "/usr/bin/chromium"

export const whyNoChromium: string | undefined = existsSync(EXECUTABLE)
  ? undefined
  : `${EXECUTABLE} is not installed (on Debian: apt-get install chromium)`

/** For `describe.skipIf`. With MCP_SESSIONS_REQUIRE_SERVERS=1 nothing is skipped, and `launchChromium` fails instead. */
export const skipsChromium: boolean = skipsProgram(whyNoChromium)

/** A headless browser, which the caller closes. A launch takes a second or so: share one among a file's tests. */
export const launchChromium = async (): Promise<Browser> => {
  if (whyNoChromium) throw new Error(`This test needs Chromium, but ${whyNoChromium}.`)
  const { chromium } = await import("playwright-core")
  // Chromium keeps crash reports and caches outside its profile.
  const home = mkdtempSync(join(tmpdir(), "mcp-sessions-chromium-"))
  const browser = await chromium.launch({
    executablePath: EXECUTABLE,
    env: { PATH: process.env.PATH ?? "", HOME: home },
    // No other name or address resolves, so neither a page nor Chromium's own services get beyond loopback.
    args: [
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
      "--no-proxy-server",
      "--disable-component-update"
    ]
  })
  return browser.on("disconnected", () => rmSync(home, { recursive: true, force: true, maxRetries: 5 }))
}
