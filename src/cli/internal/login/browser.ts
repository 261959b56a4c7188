/** Opens a link in the user's browser. No shell is involved, since a server chose the link. */
import { existsSync } from "node:fs"
import spawn from "cross-spawn"
import { Effect } from "effect"

/** The program and arguments that open `link`. `browser` is `BROWSER`: a path, or words with `%s` for the link. */
export const browserCommand = (
  link: string,
  platform: NodeJS.Platform,
  browser: string | undefined
): ReadonlyArray<string> => {
  if (browser === "none") return []
  if (browser?.trim()) {
    const words = existsSync(browser) ? [browser] : browser.trim().split(/\s+/)
    return words.some((word) => word.includes("%s"))
      ? words.map((word) => word.split("%s").join(link))
      : [...words, link]
  }
  if (platform === "win32") return ["rundll32", "url.dll,FileProtocolHandler", link]
  return [platform === "darwin" ? "open" : "xdg-open", link]
}

/** Ends when the program does, with whether all went well. The browser outlives the command, and Ctrl-C. */
export const openBrowser = (link: string): Effect.Effect<boolean> =>
  Effect.callback((resume) => {
    const [program, ...args] = browserCommand(link, process.platform, process.env.BROWSER)
    if (program === undefined) return resume(Effect.succeed(true))
    const { MCP_SESSIONS_CLIENT_SECRET: _, ...env } = process.env
    spawn(program, args, { stdio: "ignore", detached: true, env })
      .on("error", () => resume(Effect.succeed(false)))
      .on("exit", (code) => resume(Effect.succeed(code === 0)))
      .unref()
  })
