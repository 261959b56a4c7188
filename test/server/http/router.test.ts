import { request as httpRequest } from "node:http"
import { McpServer } from "@modelcontextprotocol/server"
import { describe, expect, it } from "vitest"
import { byHeader, eventually, serve } from "../support/app.ts"
import { INITIALIZE, read, Wire } from "../support/wire.ts"

const initialize = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params: INITIALIZE })

/** `fetch` will not send a Host of our choosing. */
const statusOf = (url: string, headers: Record<string, string>, chunks = [initialize]): Promise<number | undefined> =>
  new Promise((resolve, reject) => {
    const all = { accept: "application/json, text/event-stream", "content-type": "application/json", ...headers }
    const request = httpRequest(url, { method: "POST", headers: all }, (response) =>
      resolve(response.resume().statusCode)
    )
    for (const chunk of chunks) request.write(chunk)
    request.on("error", reject).end()
  })

describe("a host over HTTP", () => {
  it("answers another principal's session id as it does an unknown one", async () => {
    const { wire } = await serve({ principal: byHeader })
    const alice = await wire.with({ "x-user": "alice" }).open()
    await alice.ask("a")
    const bob = alice.with({ "x-user": "bob" })
    const unknown = await bob.with({ "mcp-session-id": crypto.randomUUID() }).ask("x")
    for (const answer of [await bob.ask("x"), await bob.close(), await read(await bob.raw({ method: "GET" }))]) {
      expect([answer.status, answer.messages]).toEqual([404, unknown.messages])
    }
    expect((await wire.with({ "mcp-session-id": alice.sessionId }).ask("x")).status).toBe(401)
    expect((await alice.ask("b")).text).toBe("a,b")
  })

  it("asks principal when the application that mounts it names nobody", async () => {
    const { host } = await serve({ principal: byHeader })
    const wire = new Wire((request) => host.fetch(request, { principal: null as never }))
    expect((await wire.request("initialize", INITIALIZE)).status).toBe(401)
    expect((await wire.with({ "x-user": "alice" }).request("initialize", INITIALIZE)).status).toBe(200)
  })

  it("answers 401 if principal throws, or with the response that it threw", async () => {
    const challenge = { status: 403, headers: { "www-authenticate": 'Bearer scope="admin"' } }
    const { wire, logs } = await serve({
      principal: async ({ request }) => {
        throw request.headers.has("x-user") ? new Response("no", challenge) : new Error("bad token s3cret")
      }
    })
    expect((await wire.ask("a")).status).toBe(401)
    const { status, headers } = await wire.with({ "x-user": "alice" }).ask("a")
    expect({ status, headers: Object.fromEntries(headers) }).toMatchObject(challenge)
    expect(logs).toEqual([])
  })

  it.each([
    ["threw a TypeError", ({ request }: any) => request.headers.authorization.slice(7)],
    ["gave a value of type number", () => 7 as any]
  ])("answers 401 and warns once if principal %s", async (problem, principal) => {
    const { wire, logs } = await serve({ principal })
    expect([(await wire.ask("a")).status, (await wire.ask("a")).status]).toEqual([401, 401])
    expect(logs).toEqual([expect.stringContaining(problem)])
  })

  it("refuses a foreign Host or Origin on loopback", async () => {
    const { url } = await (await serve()).host.listen({ port: 0 })
    expect(await statusOf(url, { host: "evil.example" })).toBe(403)
    expect(await statusOf(url, { host: "localhost.evil.example" })).toBe(403)
    for (const origin of ["https://evil.example", "null", "http://localhost@evil.example"]) {
      expect(await statusOf(url, { origin })).toBe(403)
    }
    expect(await statusOf(url, { host: "localhost:80", origin: "http://localhost:6274" })).toBe(200)
    expect(await statusOf(url.replace("/mcp", "/other"), {})).toBe(404)
  })

  it.each([
    ["mcp.example.com", "http://mcp.example.com/mcp"],
    ["user@mcp.example.com", "http://localhost/"],
    ["[", "http://localhost/"]
  ])("gives callbacks a web Request, though the Host is %s", async (name, expected) => {
    const urls: Array<string> = []
    const principal = ({ request }: { request: Request }) => `user ${urls.push(request.url)}`
    const { url } = await (await serve({ allowedHosts: [name], principal })).host.listen({ port: 0 })
    expect([await statusOf(url, { host: name }), urls]).toEqual([200, [expected]])
  })

  it("does not trust an Origin for matching the Host, and gives CORS headers to those it was told of", async () => {
    const { host } = await serve({ allowedOrigins: ["https://app.example"] })
    const from = (origin: string) => new Wire(host.fetch, "http://rebound.example/mcp", { origin })
    expect((await from("http://rebound.example").request("initialize", INITIALIZE)).status).toBe(403)
    expect((await from("http://app.example").request("initialize", INITIALIZE)).status).toBe(403)
    const preflight = await from("https://app.example").raw({ method: "OPTIONS" })
    const { headers } = await from("https://app.example").request("initialize", INITIALIZE)
    expect(preflight.headers.get("access-control-allow-methods")).toContain("DELETE")
    expect(headers.get("access-control-allow-origin")).toBe("https://app.example")
  })

  it.each(["socket", "fetch"])("gives each bad request its status and keeps serving (%s)", async (way) => {
    const { host, wire: direct, logs } = await serve({ maxBodySize: 100_000 })
    const wire = way === "fetch" ? direct : Wire.to((await host.listen({ port: 0 })).url)
    const session = await wire.open()
    const ping = '{"jsonrpc":"2.0","id":1,"method":"ping"}'
    const huge = { ...INITIALIZE, clientInfo: { name: "x".repeat(70_000), version: "1" } }
    const cases: Array<[number, Wire, Parameters<Wire["raw"]>[0]]> = [
      [400, session, { body: "{" }],
      [400, session, { body: "" }],
      [400, session, { body: "null" }],
      [400, wire, { body: "null" }],
      [400, session, { body: "[]" }],
      [400, session, { body: '{"jsonrpc":"2.0","id":{},"method":"ping"}' }],
      [400, session, { body: `[${Array(101).fill(ping)}]` }],
      [400, session, { body: `[${ping},${ping}]` }],
      [400, session, { body: initialize }],
      [400, session, { body: ping, headers: { "mcp-protocol-version": "1999-01-01" } }],
      [400, wire, { body: ping }],
      [400, wire, { body: '{"jsonrpc":"2.0","id":1,"method":"initialize"}' }],
      [404, wire, { body: ping, headers: { "mcp-session-id": "x".repeat(5000) } }],
      [405, session, { method: "PUT", body: ping }],
      [405, wire, { method: "GET" }],
      [406, session, { body: ping, headers: { accept: "text/html" } }],
      [413, session, { body: `"${"x".repeat(100_000)}"` }],
      [413, wire, { body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params: huge }) }],
      [415, session, { body: ping, headers: { "content-type": "text/plain" } }]
    ]
    const statuses = []
    for (const [, client, init] of cases) statuses.push((await read(await client.raw(init))).status)
    expect(statuses).toEqual(cases.map(([status]) => status))
    expect((await session.ask("a")).text).toBe("a")
    expect([(await host.stats()).open, logs]).toEqual([1, []])
  })

  it("refuses an oversized body that declares no length", async () => {
    const { url } = await (await serve({ maxBodySize: 1000 })).host.listen({ port: 0 })
    expect(await statusOf(url, {}, [initialize, ...Array(100).fill(" ".repeat(1000))])).toBe(413)
    expect(await statusOf(url, {})).toBe(200)
  })

  it("answers every request of a batch, and frees a cancelled call's id", async () => {
    const { wire, app } = await serve()
    const session = await wire.open()
    const batch = await session.post([1, 2].map((id) => ({ jsonrpc: "2.0", id, method: "ping" })))
    expect(batch.messages.map(({ id }) => id)).toEqual([1, 2])
    const call = session.ask("wait", {}, { id: "a" })
    await app.isWaiting
    await session.cancel("a")
    await call
    expect((await session.request("ping", {}, { id: "a" })).result).toEqual({})
  })

  it("lets a session's call run on when its client disconnects", async () => {
    const { host, app } = await serve()
    const session = await Wire.to((await host.listen({ port: 0 })).url).open()
    const abort = new AbortController()
    const call = session.ask("wait", {}, { signal: abort.signal })
    await app.isWaiting
    abort.abort()
    await expect(call).rejects.toThrow()
    app.release()
    expect((await session.ask("b")).text).toBe("wait,b")
  })

  it.each(["legacy", "modern"] as const)("cancels a stateless call when its client disconnects (%s)", async (era) => {
    const { host, app } = await serve({ stateless: true })
    const wire = Wire.to((await host.listen({ port: 0 })).url).in(era)
    const abort = new AbortController()
    const call = wire.ask("wait", {}, { signal: abort.signal })
    await app.isWaiting
    abort.abort()
    await expect(call).rejects.toThrow()
    await eventually(() => expect(app.signals[0]!.aborted).toBe(true))
  })

  it("drops a GET stream whose reader has stopped", async () => {
    const server = new McpServer({ name: "s", version: "1" }, { capabilities: { logging: {} } })
    const session = await (await serve({ server: () => server })).wire.open()
    const stalled = await session.raw({ method: "GET" })
    for (let n = 0; n < 18; n++) await server.sendLoggingMessage({ level: "info", data: "x".repeat(2 ** 20) })
    await expect(stalled.text()).rejects.toThrow()
    expect((await session.raw({ method: "GET" })).status).toBe(200)
  })
})
