import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { Client } from "@modelcontextprotocol/sdk/client/index.js"
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import { Effect, Exit, Scope } from "effect"
import { describe, expect, it, onTestFinished, vi } from "vitest"
import { reply, sdkServer } from "../support/httpServer.ts"
import { freePort } from "../support/storeServers.ts"
import { launchChromium, skipsChromium } from "./support/chromium.ts"
import { eventually, launch, run, scratch, startProxy } from "./support/command.ts"
import { protectedServer, redirectFrom, SECRET } from "./support/protectedServer.ts"

const untilTestEnds = <A>(resource: Effect.Effect<A, never, Scope.Scope>): Promise<A> => {
  const scope = Scope.makeUnsafe()
  onTestFinished(() => Effect.runPromise(Scope.close(scope, Exit.void)))
  return Effect.runPromise(Scope.provide(resource, scope))
}

/** Someone with a config folder, and a `BROWSER` that notes the link that it was given. */
const newUser = () => {
  const home = scratch()
  const [browser, opened] = [join(home, "my browser"), join(home, "opened")]
  writeFileSync(browser, `#!/bin/sh\nprintf %s "$1" > "$0.tmp" && mv "$0.tmp" '${opened}'\n`, { mode: 0o755 })
  const env = { XDG_CONFIG_HOME: home, BROWSER: browser }
  const folder = join(home, "mcp-sessions", "logins")
  const files = () => (existsSync(folder) ? readdirSync(folder).map((name) => join(folder, name)) : [])
  const startLogin = async (args: ReadonlyArray<string>, more = {}) => {
    const running = launch(["login", ...args], { ...env, ...more })
    return { ...running, link: await eventually(() => /^(http\S+)\n/m.exec(running.output.stderr)![1]!) }
  }
  const logIn = async (args: ReadonlyArray<string>, more = {}) => {
    const { link, exited, output } = await startLogin(args, { BROWSER: "none", ...more })
    await fetch(await redirectFrom(link))
    expect(await exited, output.stderr).toBe(0)
  }
  return { env, opened, folder, files, startLogin, logIn }
}

const connect = async (url: string) => {
  const client = new Client({ name: "test", version: "1" })
  onTestFinished(() => client.close())
  await client.connect(new StreamableHTTPClientTransport(new URL(url)) as any)
  return async (name: string): Promise<string> => ((await client.callTool({ name })) as any).content[0].text
}

const lastLine = (text: string) => text.trimEnd().split("\n").at(-1)

describe("login", () => {
  it.skipIf(skipsChromium)("goes through the browser, and stores tokens for the owner alone", async () => {
    const [server, user] = [await untilTestEnds(protectedServer()), newUser()]
    const [browser, login] = await Promise.all([launchChromium(), user.startLogin([`${server.url}?key=${SECRET}`])])
    onTestFinished(() => browser.close())
    const page = await browser.newPage()
    await page.goto(await eventually(() => readFileSync(user.opened, "utf8")))
    expect(page.url()).toBe(login.link)
    await page.getByRole("link", { name: "Allow" }).click()
    expect(await page.locator("p").textContent()).toBe("You are logged in, and can close this tab.")

    expect(await login.exited).toBe(0)
    expect(login.output).toEqual({
      stdout: "",
      stderr: `To log in to ${server.url}, open this link:\n${login.link}\nLogged in to ${server.url}.\n`
    })
    expect(login.link).not.toContain(SECRET)
    expect(server.authorizations).toMatchObject([{ scopes: ["tools"] }])
    expect([user.folder, ...user.files()].map((path) => statSync(path).mode & 0o777)).toEqual([0o700, 0o600])
    expect(readFileSync(user.files()[0]!, "utf8")).not.toContain("key=")
    expect(await run(["check", server.url], user.env)).toMatchObject({ code: 0 })
  })

  it("ignores a redirect with a wrong state or none, and goes on with no browser", async () => {
    const [server, user] = [await untilTestEnds(protectedServer()), newUser()]
    const { link, exited, output } = await user.startLogin([server.url], { BROWSER: "/no/such/browser" })
    const right = await redirectFrom(link)
    for (const wrong of [right.href.replace(/state=.*/, "state=other"), right.href.replace(/&state=.*/, "")]) {
      expect((await fetch(wrong)).status).toBe(400)
    }
    expect([server.accessTokens.size, user.files()]).toEqual([0, []])
    await eventually(() => expect(output.stderr).toContain("No browser could be started"))
    expect([(await fetch(right)).status, await exited]).toEqual([200, 0])
  })

  it("uses a registered client, with its secret, scope and port, also to refresh", async () => {
    const [server, user] = [await untilTestEnds(protectedServer({ registers: false })), newUser()]
    expect((await run(["login", server.url], user.env)).stderr).toMatch(/^[^\n]*give --client-id\.\n$/)
    const port = await freePort()
    const redirectUri = `http://127.0.0.1:${port}/callback`
    server.clients.set("app", { client_id: "app", client_secret: SECRET, redirect_uris: [redirectUri] })
    const flags = ["--client-id", "app", "--scope", "read write", "--callback-port", `${port}`]
    await user.logIn([server.url, ...flags], { MCP_SESSIONS_CLIENT_SECRET: SECRET })
    expect(server.authorizations).toMatchObject([{ clientId: "app", scopes: ["read", "write"], redirectUri }])
    server.accessTokens.clear()
    expect([(await run(["check", server.url], user.env)).code, server.refreshes]).toEqual([0, 1])
  })

  it("that is denied, names another issuer, or gets no token says so, and keeps the earlier login", async () => {
    const [server, user] = [await untilTestEnds(protectedServer()), newUser()]
    await user.logIn([server.url])
    const stored = () => user.files().map((path) => readFileSync(path, "utf8"))
    const before = stored()
    server.beforeToken = (_, res) => void res.status(500).send(`No database for ${SECRET}`)
    const ends = [
      ["Deny", "", "the login was denied (access_denied: The user said no)."],
      ["Allow", "&iss=http://127.0.0.1:1/", "Issuer mismatch"],
      ["Allow", "", "the authorization server answered server_error."]
    ] as const
    await Promise.all(
      ends.map(async ([choice, more, reason]) => {
        const { link, exited, output } = await user.startLogin([server.url], { BROWSER: "none" })
        expect(await (await fetch(`${await redirectFrom(link, choice)}${more}`)).text()).toContain("The login failed")
        expect(await exited).toBe(1)
        expect(lastLine(output.stderr)).toContain(`mcp-sessions: Cannot log in to ${server.url}: ${reason}`)
        expect(output.stderr).not.toContain(SECRET)
      })
    )
    expect(stored()).toEqual(before)
  })

  it("gives up after --timeout", async () => {
    const server = await untilTestEnds(protectedServer())
    const { code, stderr } = await run(["login", server.url, "--timeout", "10ms"], { BROWSER: "none" })
    expect([code, lastLine(stderr)]).toEqual([1, expect.stringContaining("did not come back in 10ms")])
  })

  it("is offered by a server that lets anyone connect, and guards only its tools", async () => {
    const [server, user] = [await untilTestEnds(protectedServer()), newUser()]
    server.guards = (method) => method === "tools/call"
    await user.logIn([server.url])
    expect([server.accessTokens.size, server.mcp.sessions.size]).toEqual([1, 0])
  })

  it("that cannot begin says why in one line, and opens no browser", async () => {
    const user = newUser()
    const [open, keyed, guarded, odd] = await untilTestEnds(
      Effect.all([sdkServer(), sdkServer(), protectedServer(), protectedServer()])
    )
    open.intercept = ({ req, res }) => req.url!.includes(".well-known") && reply(res, 404)
    keyed.intercept = ({ res }) => reply(res, 401, "Send an API key")
    odd.metadata = { authorization_endpoint: "editor://open" }
    const cases = [
      [[open.url], 1, "needs no login"],
      [[keyed.url], 1, "offers no OAuth. Give the proxy a --header"],
      [[`http://127.0.0.1:${await freePort()}/mcp?key=${SECRET}`], 1, "ECONNREFUSED. Check the URL, and that the"],
      [[guarded.url, "--callback-port", new URL(open.url).port], 1, "(EADDRINUSE). Free that port"],
      [[odd.url], 1, "its login page is no web address"],
      [["localhost:1/mcp"], 2, "not an http or https URL"],
      [[guarded.url, "--callback-port", "70000"], 2, "--callback-port must be a port from 0 to 65535"]
    ] as const
    await Promise.all(
      cases.map(async ([args, code, reason]) => {
        const result = await run(["login", ...args], user.env)
        expect(result).toEqual({ code, stdout: "", stderr: expect.stringMatching(/^mcp-sessions: .*\n$/) })
        expect(result.stderr).toContain(reason)
        expect(result.stderr).not.toContain(SECRET)
      })
    )
    expect(existsSync(user.opened)).toBe(false)
  })
})

describe("proxies", () => {
  it("that share the tokens cause one refresh among five, and keep their sessions", async () => {
    const [server, user] = [await untilTestEnds(protectedServer()), newUser()]
    const started = Promise.all(Array.from({ length: 5 }, () => startProxy([server.url], user.env)))
    await user.logIn([server.url])
    const proxies = await started
    const clients = await Promise.all([...proxies, ...proxies].map(({ url }) => connect(url)))
    const callAll = () => Promise.all([...clients, ...clients].map((call) => call("whoami")))
    const sessions = await callAll()

    for (const round of [1, 2]) {
      server.accessTokens.clear()
      server.mcp.seen.length = 0
      // The refresh is answered only when every call has been refused, so that all five proxies want the lock.
      server.beforeToken = async (_, __, next) => {
        await eventually(() => expect(server.mcp.count("tools/call")).toBe(sessions.length))
        next()
      }
      expect(await callAll()).toEqual(sessions)
      expect(server.refreshes).toBe(round)
    }
    expect(await Promise.all(proxies.map(({ stop }) => stop()))).toEqual([0, 0, 0, 0, 0])
    expect([server.mcp.sessions.size, user.files().length]).toEqual([0, 1])
    expect(proxies.map(({ output }) => output.stderr).join()).not.toContain(SECRET)
  })

  it("on stdio with no login name the command, without the query, and open no browser", async () => {
    const [server, user] = [await untilTestEnds(protectedServer()), newUser()]
    const params = { protocolVersion: "2025-11-25", capabilities: {}, clientInfo: { name: "test", version: "1" } }
    const { child, output } = launch(["proxy", `${server.url}?key=${SECRET}`], user.env)
    child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params })}\n`)
    expect((await eventually(() => JSON.parse(output.stdout))).error).toMatchObject({
      message: expect.stringMatching(new RegExp(`Run: mcp-sessions login ${server.url}$`)),
      data: { _tag: "Unauthorized" }
    })
    expect(output.stdout + output.stderr).not.toContain(SECRET)
    expect([server.clients.size, existsSync(user.opened), existsSync(user.folder)]).toEqual([0, false, false])
  })

  it("follow a login and a logout with no restart", async () => {
    const [server, user] = [await untilTestEnds(protectedServer()), newUser()]
    const command = new RegExp(`needs a login\\. Run: mcp-sessions login ${server.url}$`, "m")
    const proxy = await startProxy([`${server.url}?key=${SECRET}`], user.env)
    // A client over HTTP may be anybody, so only the log has the server's address.
    const refusal = /needs a login\. Run: mcp-sessions login \*\*\*$/
    await expect(connect(proxy.url)).rejects.toThrow(refusal)

    // The login ends while a request without a token is on its way, so the proxy learns of it through the 401.
    const { intercept } = server.mcp
    server.mcp.intercept = async (seen) => {
      server.mcp.intercept = intercept
      await user.logIn([server.url])
      return intercept(seen)
    }
    const call = await connect(proxy.url)
    expect(await call("count")).toBe("1")

    const logOut = () => run(["login", server.url, "--logout"], user.env)
    expect(await logOut()).toEqual({ code: 0, stdout: "", stderr: `Logged out of ${server.url}.\n` })
    expect(user.files()).toEqual([])
    await vi.waitFor(() => expect(call("count")).rejects.toThrow(refusal), { timeout: 45_000, interval: 100 })
    expect(await logOut()).toMatchObject({ code: 0, stderr: `There was no login for ${server.url}.\n` })
    expect(proxy.output.stderr).toMatch(command)
    expect([proxy.output.stderr.includes(SECRET), existsSync(user.opened)]).toEqual([false, false])
  })

  it("send a token to its own server alone, and not in place of an entry's own header", async () => {
    const [[server, other], user] = [await untilTestEnds(Effect.all([protectedServer(), sdkServer()])), newUser()]
    await user.logIn([server.url])
    const config = join(scratch(), "mcp.json")
    const own = { url: server.url, headers: { Authorization: "Bearer wrong" } }
    writeFileSync(
      config,
      JSON.stringify({ mcpServers: { server: { url: server.url }, other: { url: other.url }, own } })
    )
    const { code, stdout } = await run(["check", "--config", config], user.env)
    expect([code, server.refreshes, server.mcp.count("tools/list"), other.count("tools/list")]).toEqual([1, 0, 1, 1])
    expect(stdout).toContain("The server refused the Authorization header")
    expect(other.seen.filter(({ req }) => req.headers.authorization)).toEqual([])
  })
})
