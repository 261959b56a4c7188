/** The status page of the built command, in front of a healthy server, a dead one, and one that sends markup. */
import { writeFileSync } from "node:fs"
import { get } from "node:http"
import { join } from "node:path"
import { Client } from "@modelcontextprotocol/sdk/client/index.js"
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import { Effect, Exit, Scope } from "effect"
import type { Browser } from "playwright-core"
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest"
import { reply, sdkServer } from "../support/httpServer.ts"
import { launchChromium, skipsChromium } from "./support/chromium.ts"
import { eventually, scratch, startProxy } from "./support/command.ts"
import { colours, expectText, openAllTools, openPage, overflowing } from "./support/statusPage.ts"

const MARKUP = `<img src="/injected" onerror="alert(1)"><script>alert(2)</script>`
const SECRETS = { token: "token-of-the-proxy", header: "key-in-a-header", query: "key-in-a-query" }

const startServer = () => {
  const scope = Scope.makeUnsafe()
  onTestFinished(() => Effect.runPromise(Scope.close(scope, Exit.void)))
  return Effect.runPromise(Scope.provide(sdkServer({ json: true }), scope))
}

const start = async (token?: string) => {
  const [healthy, dead, marked] = await Promise.all([startServer(), startServer(), startServer()])
  // It keeps its port, so that no other test's server can come to answer there.
  dead.server.on("connection", (socket) => socket.destroy())
  marked.intercept = ({ method, body, req, res, sessionId }) => {
    const tools = [{ name: "<b>bold</b>", description: `${MARKUP}${"W".repeat(200)}`, inputSchema: { type: "object" } }]
    if (method === "tools/list") return reply(res, 200, { jsonrpc: "2.0", id: body.id, result: { tools } })
    return method === "tools/call" && reply(res, 500, `${MARKUP} ${req.url} ${req.headers.authorization} ${sessionId}`)
  }
  const entry = ({ url }: { url: string }) => ({
    url: `${url}?key=${SECRETS.query}`,
    headers: { authorization: `Bearer ${SECRETS.header}` }
  })
  const config = join(scratch(), "mcp.json")
  const mcpServers = { healthy: entry(healthy), dead: entry(dead), "<i>marked": entry(marked) }
  writeFileSync(config, JSON.stringify({ mcpServers }))
  const args = ["--config", config]
  const proxy = await startProxy([...args, "--admin", "0"], token ? { MCP_SESSIONS_TOKEN: token } : {})
  // It has no child to end, and a drain would wait for the dead server.
  onTestFinished(async () => void (await proxy.stop("SIGKILL")))

  const headers: Record<string, string> = token ? { authorization: `Bearer ${token}` } : {}
  const connect = async (name: string) => {
    const url = new URL(`${proxy.url}/${encodeURIComponent(name)}`)
    const transport = new StreamableHTTPClientTransport(url, { requestInit: { headers } })
    const client = new Client({ name: MARKUP, version: "1" })
    onTestFinished(() => client.close())
    await client.connect(transport as any)
    await client.listTools()
    return Object.assign(client, { sessionId: transport.sessionId! })
  }
  /** Calls each server, and gives the clients of the two that let them in. */
  const callAll = async () => {
    // The proxy goes on retrying the dead one for longer than a test lasts.
    connect("dead").catch(() => {})
    const [good, bad] = await Promise.all([connect("healthy"), connect("<i>marked")])
    await good.callTool({ name: "count" })
    await expect(bad.callTool({ name: "<b>bold</b>" })).rejects.toThrow()
    await eventually(async () => {
      const { servers }: any = await (await fetch(`${proxy.admin}status`, { headers })).json()
      expect(servers).toContainEqual(expect.objectContaining({ name: "dead", state: "down" }))
    })
    return [good, bad]
  }
  return { proxy, args, healthy, marked, connect, callAll }
}

it("wants the token, its own Host and GET, and shows no credential, query or session id", async () => {
  const { proxy, healthy, marked, callAll } = await start(SECRETS.token)
  const clients = await callAll()
  const sessionIds = [...healthy.sessions.keys(), ...marked.sessions.keys(), ...clients.map((each) => each.sessionId)]
  expect(sessionIds).toEqual(Array(4).fill(expect.any(String)))
  const headers = { authorization: `Bearer ${SECRETS.token}` }
  const expected = { "": "<h1>", status: "injected", metrics: "mcp_sessions_pool_opens_total" }
  for (const [path, words] of Object.entries(expected)) {
    const url = `${proxy.admin}${path}`
    expect((await fetch(url)).status).toBe(401)
    expect((await fetch(url, { headers, method: "POST" })).status).toBe(405)
    const rebound = await new Promise((resolve) =>
      get(url, { headers: { ...headers, host: "rebound.example" } }, (answer) => resolve(answer.resume().statusCode))
    )
    expect(rebound).toBe(403)
    const body = await (await fetch(url, { headers })).text()
    expect(body).toContain(words)
    for (const secret of [...Object.values(SECRETS), ...sessionIds]) expect(body).not.toContain(secret)
  }
})

describe.skipIf(skipsChromium)("in Chromium", () => {
  let browser: Browser
  beforeAll(async () => {
    browser = await launchChromium()
  })
  afterAll(() => browser?.close())

  it("follows calls and heals by itself, says when the proxy is gone, and recovers", async () => {
    const { proxy, args, healthy, connect } = await start()
    const page = await openPage(browser, proxy.admin)
    await expectText(page, "#headline", "Waiting for the first call")

    const client = await connect("healthy")
    await expectText(page, "#headline", "Working")
    await expectText(page, ".sessions", /^Sessions\s+1 of/)
    healthy.sessions.clear()
    await client.callTool({ name: "count" })
    await expectText(page, ".heals", /^Heals\s+1 in/)
    expect(await page.locator(".heals rect").count()).toBe(1)
    await expectText(page, "#events", /Healed healthy[\s\S]*Lost healthy[\s\S]*Opened healthy/)

    await proxy.stop("SIGKILL")
    await expectText(page, "#verdict", /The proxy is gone[\s\S]*What is below is from/)
    expect(await page.title()).toBe("The proxy is gone · mcp-sessions")
    await startProxy([...args, "--admin", new URL(proxy.admin).port])
    await expectText(page, "#headline", "Waiting for the first call")
    await expectText(page, ".heals", /^Heals\s+0 in/)
  })

  it("says why a server is down, shows markup as text, and fits a phone in light and dark", async () => {
    const { proxy, callAll } = await start(SECRETS.token)
    await callAll()
    const httpCredentials = { username: "anyone", password: SECRETS.token }
    const page = await openPage(browser, proxy.admin, { httpCredentials, viewport: { width: 360, height: 740 } })
    await expectText(page, "#verdict", /of 3 servers (is|are) down[\s\S]*dead: \w/)
    await expectText(page, ".server:has(h3:text-is('dead'))", /Down[\s\S]*Last error: Unavailable/)

    await openAllTools(page)
    const marked = page.locator(".server", { hasText: "<i>marked" })
    expect(await marked.locator("dt").innerText()).toBe("<b>bold</b>")
    expect(await marked.locator("dd").innerText()).toContain(MARKUP)
    expect(await marked.locator(".error").innerText()).toContain(MARKUP)
    expect(await page.locator("#events").innerText()).toContain(MARKUP)
    expect(await page.locator("body :is(img, script, i), dt b").count()).toBe(0)

    expect(await overflowing(page)).toEqual([])
    const light = await colours(page)
    await page.emulateMedia({ colorScheme: "dark" })
    const dark = await colours(page)
    expect(light.ground).toBeGreaterThan(0.8)
    expect(dark.ground).toBeLessThan(0.05)
    expect(Math.min(light.contrast, dark.contrast)).toBeGreaterThanOrEqual(4.5)
  })

  it("works by keyboard, and stands still while it is paused", async () => {
    const { proxy, healthy, connect } = await start()
    const client = await connect("healthy")
    const page = await openPage(browser, proxy.admin)
    const focused = page.locator(":focus-visible")

    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    expect(await focused.innerText()).toMatch(/^Paused at/)
    healthy.sessions.clear()
    await client.callTool({ name: "count" })
    // A second page shows the heal, so the paused one has had the time to.
    await expectText(await openPage(browser, proxy.admin), ".heals", /^Heals\s+1 in/)
    await expectText(page, ".heals", /^Heals\s+0 in/)
    await page.keyboard.press("Space")
    await expectText(page, ".heals", /^Heals\s+1 in/)

    await page.keyboard.press("Tab")
    expect(await focused.textContent()).toBe("4 tools of healthy")
    await page.keyboard.press("Enter")
    expect(await page.getByText("whoami").isVisible()).toBe(true)
    for (const name of ['list "Recent events"', 'link "Status as JSON"', 'link "Prometheus metrics"']) {
      await page.keyboard.press("Tab")
      expect(await focused.ariaSnapshot()).toContain(name)
    }
  })
})
