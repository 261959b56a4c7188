import { existsSync } from "node:fs"
import { mkdir, rm } from "node:fs/promises"
import { join } from "node:path"
import { Schema } from "effect"
import { agentServer, Conversations, type SessionHost } from "mcp-sessions/promise"
import puppeteer, { type Browser } from "puppeteer-core"

const launch = (profile: string): Promise<Browser> =>
  puppeteer.launch({
    executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium",
    userDataDir: profile,
    // Chromium keeps crash reports and caches outside its profile, where `delete` would miss them.
    env: { ...process.env, XDG_CONFIG_HOME: profile, XDG_CACHE_HOME: profile },
    // Chromium exits when this pipe closes, so it does not outlive a replica that is killed.
    pipe: true,
    // The host's shutdown closes each browser, once its turn has ended.
    handleSIGINT: false,
    handleSIGTERM: false,
    args: [
      // No other name or address resolves, so neither a page nor Chromium's own services get beyond loopback.
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
      "--no-proxy-server",
      "--disable-component-update",
      // Chromium's sandbox refuses to run as root. Use another user for pages that you do not trust.
      ...(process.getuid?.() === 0 ? ["--no-sandbox"] : [])
    ]
  })

/** Exists from `create` to `delete`. A browser makes its profile's folder again if that is missing, but not this. */
const markerOf = (profile: string): string => join(profile, "in-use")

const remove = async (profile: string): Promise<void> => {
  for (const path of [markerOf(profile), profile]) await rm(path, { recursive: true, force: true })
}

/**
 * The options with which a host gives each conversation a browser. Its profile is in `profiles`, which all replicas
 * share, and lasts as long as the conversation. The browser belongs to one process, and is launched again after a move.
 */
export const serveBrowsers = (profiles: string): SessionHost.Options => {
  const browsers = Conversations.make({
    data: Schema.Struct({ profile: Schema.String }),
    create: async ({ id }) => {
      const profile = join(profiles, id)
      await mkdir(markerOf(profile), { recursive: true })
      return { profile }
    },
    open: ({ data }) => launch(data.profile),
    close: async ({ data, value }) => {
      await value.close()
      // Another replica may have run `delete` already, and the browser has written to its profile since.
      if (!existsSync(markerOf(data.profile))) await remove(data.profile)
    },
    // By `id`, because there is no `data` if a replica died during `create`.
    delete: ({ id }) => remove(join(profiles, id))
  })

  const server = agentServer({
    name: "visit",
    description: "Opens a URL in this conversation's browser, and gives the page's text.",
    run: async ({ request, conversation, signal }) => {
      if (URL.parse(request)?.protocol !== "http:") throw new Error("The request must be an http URL.")
      await using page = await browsers.current(conversation).value.newPage()
      await page.goto(request, { signal })
      return String(await page.evaluate("document.body.innerText"))
    }
  })

  return { server, conversations: browsers }
}
