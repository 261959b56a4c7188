import { request as httpRequest } from "node:http"
import { McpServer, requireScopes } from "@modelcontextprotocol/server"
import { agentServer, type Connection, createSessionHost } from "mcp-sessions/promise"
import { describe, expect, it } from "vitest"
import { byHeader, eventually, makeApp, serve } from "./support/app.ts"
import { INITIALIZE, read, Wire } from "./support/wire.ts"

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

describe("a full host", () => {
  it("deletes nobody's conversation for a flood of handshakes", async () => {
    const { wire, app, host } = await serve({ capacity: 5 })
    const owners = await Promise.all([wire.open(), wire.open(), wire.open()])
    for (const owner of owners) await owner.ask("a")
    for (let n = 0; n < 50; n++) await wire.open()
    const flood = await Promise.all(Array.from({ length: 100 }, () => wire.request("initialize", INITIALIZE)))
    expect(new Set(flood.map(({ status }) => status))).toEqual(new Set([200, 503]))
    expect((await host.stats()).open).toBeLessThanOrEqual(5)
    for (const owner of owners) expect((await owner.ask("b")).text).toBe("a,b")
    expect(app.deleted).toEqual([])
  })

  it("answers newcomers 503 with Retry-After until a place is free, and unknown ids still 404", async () => {
    const { wire } = await serve({ capacity: 1 })
    const owner = await wire.open()
    await owner.ask("a")
    const { status, headers } = await wire.request("initialize", INITIALIZE)
    expect([status, headers.get("retry-after")]).toEqual([503, "1"])
    expect((await wire.with({ "mcp-session-id": crypto.randomUUID() }).ask("a")).status).toBe(404)
    await owner.close()
    expect((await (await wire.open()).ask("a")).text).toBe("a")
  })

  it("keeps each principal to a share, at nobody else's cost", async () => {
    const { wire } = await serve({ principal: byHeader, maxSessionsPerPrincipal: 2 })
    const [alice, bob] = [wire.with({ "x-user": "alice" }), await wire.with({ "x-user": "bob" }).open()]
    const [unused, first] = [await alice.open(), await alice.open()]
    await first.ask("a")
    await (await alice.open()).ask("a")
    expect((await unused.request("ping")).status).toBe(404)
    expect((await alice.request("initialize", INITIALIZE)).status).toBe(503)
    expect((await bob.ask("a")).text).toBe("a")
    await first.close()
    expect((await alice.request("initialize", INITIALIZE)).status).toBe(200)
  })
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
    expect((await session.request("ping", {}, { id: "a" })).status).toBe(400)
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

  it("allows one GET stream at a time, and drops one whose reader has stopped", async () => {
    const server = new McpServer({ name: "s", version: "1" }, { capabilities: { logging: {} } })
    const session = await (await serve({ server: () => server })).wire.open()
    const stalled = await session.raw({ method: "GET" })
    expect((await session.raw({ method: "GET" })).status).toBe(409)
    for (let n = 0; n < 18; n++) await server.sendLoggingMessage({ level: "info", data: "x".repeat(2 ** 20) })
    await expect(stalled.text()).rejects.toThrow()
    expect((await session.raw({ method: "GET" })).status).toBe(200)
  })

  it.each(["legacy", "modern"] as const)("enforces a tool's scopes (%s)", async (era) => {
    const { host } = await serve({
      stateless: true,
      server: () => {
        const server = new McpServer({ name: "s", version: "1" })
        server.registerTool("agent", { scopeChallenge: requireScopes("write") }, () => ({ content: [] }))
        return server
      }
    })
    const holding = (...scopes: Array<string>) =>
      new Wire((request) => host.fetch(request, { authInfo: { token: "t", clientId: "c", scopes } })).in(era)
    const { status, headers } = await holding("read").ask("")
    expect([status, headers.get("www-authenticate")]).toEqual([403, expect.stringContaining('scope="write"')])
    expect((await holding("write").ask("")).status).toBe(200)
  })

  it("answers 500 when the factory fails, and a call whose result is not JSON with an error", async () => {
    let made = 0
    const agent = agentServer({ name: "agent", run: () => ({ content: [], _meta: { big: 1n } }) })
    const { wire, host, logs } = await serve({
      server: (connection) => (made++ < 2 ? Promise.reject(new Error("s3cret")) : agent(connection))
    })
    for (const answer of [await wire.request("initialize", INITIALIZE), await wire.in("modern").ask("a")]) {
      expect([answer.status, answer.error.message]).toEqual([500, "The server could not be started."])
    }
    expect([(await host.stats()).open, logs.length]).toEqual([0, 2])
    expect((await (await wire.open()).ask("a")).error.code).toBe(-32603)
  })

  it.each([{}, { progressToken: "p" }])("answers a modern call whose result is not JSON (%o)", async (_meta) => {
    const { wire, host } = await serve({
      server: agentServer({
        name: "agent",
        run: ({ progress }) => progress("thinking").then(() => ({ content: [], _meta: { big: 1n } }))
      })
    })
    const call = { name: "agent", arguments: { request: "" }, _meta }
    const { error } = await wire.in("modern").request("tools/call", call, { signal: AbortSignal.timeout(2000) })
    expect(error?.code).toBe(-32603)
    await eventually(async () => expect(await host.stats()).toMatchObject({ open: 0, deleted: 1 }))
  })

  it.each([
    ["legacy", false],
    ["modern", false],
    ["modern", true]
  ] as const)("answers a call whose server closes under it (%s, streaming: %s)", async (era, streaming) => {
    const { wire } = await serve({
      stateless: true,
      server: () => {
        const server = new McpServer({ name: "s", version: "1" })
        server.registerTool("agent", {}, async ({ mcpReq }) => {
          const params = { progressToken: "p", progress: 1 }
          if (streaming) await mcpReq.notify({ method: "notifications/progress", params })
          await server.close()
          return { content: [] }
        })
        return server
      }
    })
    expect((await wire.in(era).ask("")).error?.data).toEqual({ _tag: "OutcomeUnknown", reason: "closed" })
  })

  it.each(["legacy", "modern"] as const)("logs what a server's onclose throws, and goes on (%s)", async (era) => {
    const app = makeApp()
    const server = (connection: Connection) => {
      const made = app.server(connection)
      made.server.onclose = () => {
        throw new Error("bug")
      }
      return made
    }
    const { wire, logs } = await serve({ server, stateless: true }, app)
    expect((await wire.in(era).ask("a")).text).toBe("a")
    await eventually(() => expect([app.deleted, logs.length]).toEqual([app.created, 1]))
  })
})

describe("a host's options", () => {
  const { server, multiTurn } = makeApp()

  it.each([
    ["server", {}],
    ["capacty", { server, capacty: 1 }],
    ["capacity", { server, capacity: 0 }],
    ["idleTimeToLive", { server, idleTimeToLive: "soon" }],
    ["reaper.concurrency", { server, reaper: { concurrency: 0 } }],
    ["conversations.remove", { server, conversations: { remove: () => {} } }],
    ["allowedHosts", { server, allowedHosts: ["https://mcp.example"] }],
    ["principal", { server: multiTurn }],
    ["name", { server: agentServer({ name: "has space", run: () => "" }) }]
  ])("are refused by name: %s", async (option, options) => {
    await expect(createSessionHost(options as never)).rejects.toMatchObject({ _tag: "InvalidConfig", option })
  })

  it("must name owners to listen beyond loopback, and a port in use is a typed failure", async () => {
    const { host } = await serve()
    await expect(host.listen({ port: 0, host: "0.0.0.0" })).rejects.toMatchObject({ option: "principal" })
    const { url } = await host.listen({ port: 0 })
    await expect(host.listen({ port: Number(new URL(url).port) })).rejects.toMatchObject({ reason: "listen" })
    await host.shutdown()
    await expect(fetch(url)).rejects.toThrow()
    await expect(host.listen({ port: 0 })).rejects.toMatchObject({ reason: "shutdown" })
  })
})
