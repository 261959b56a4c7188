import { randomUUID } from "node:crypto"
import { assert, describe, it } from "@effect/vitest"
import { getRequestListener } from "@hono/node-server"
import { createMcpHandler, McpServer, WebStandardStreamableHTTPServerTransport } from "@modelcontextprotocol/server"
import { Effect, Fiber, Option, Stream } from "effect"
import { Endpoint, type Session, SessionPool } from "mcp-sessions"
import { createSessionPool } from "mcp-sessions/promise"
import { listen } from "../../support/httpServer.ts"
import { advance, captureLogs, until } from "../../support/pool.ts"
import { withScript } from "../../support/scripted.ts"

const URI = "file:///notes"

/** A real server of either era, which tells only its subscribers of a change. */
const serverOf = Effect.fnUntraced(function* (era: "legacy" | "modern") {
  const sessions = new Map<
    string,
    { transport: WebStandardStreamableHTTPServerTransport; server: McpServer; uris: Set<string> }
  >()
  const factory = (uris = new Set<string>()) => {
    const capabilities = { logging: {}, resources: { subscribe: true, listChanged: true } }
    const server = new McpServer({ name: era, version: "1" }, { capabilities })
    server.server.setRequestHandler("resources/subscribe", ({ params }) => uris.add(params.uri) && {})
    server.server.setRequestHandler("resources/unsubscribe", ({ params }) => [uris.delete(params.uri)] && {})
    return server
  }
  const modern = createMcpHandler(() => factory(), { legacy: "reject" })
  yield* Effect.addFinalizer(() => Effect.promise(() => modern.close()))
  const legacy = async (request: Request) => {
    const id = request.headers.get("mcp-session-id")
    if (id) return sessions.get(id)?.transport.handleRequest(request) ?? new Response("Gone", { status: 404 })
    const uris = new Set<string>()
    const server = factory(uris)
    const transport = new WebStandardStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, { transport, server, uris })
    })
    await server.connect(transport)
    return transport.handleRequest(request)
  }
  const state = {
    sessions,
    bodies: [] as Array<any>,
    count: (method: string) => state.bodies.filter((body) => body.method === method).length,
    divert: (_: any): Response | undefined => undefined,
    notify: modern.notify,
    change: (uri = URI) => {
      modern.notify.resourceUpdated(uri)
      for (const { server, uris } of sessions.values())
        if (uris.has(uri)) void server.server.sendResourceUpdated({ uri })
    }
  }
  const serve = async (request: Request) => {
    const body: any = request.method === "POST" ? await request.clone().json() : { method: request.method }
    state.bodies.push(body)
    return state.divert(body) ?? (era === "modern" ? modern.fetch(request) : legacy(request))
  }
  return Object.assign(state, yield* listen(getRequestListener(serve, { overrideGlobalObjects: false })))
})

const setUp = Effect.fnUntraced(function* (era: "legacy" | "modern", options: Partial<SessionPool.Options> = {}) {
  const server = yield* serverOf(era)
  const pool = yield* Effect.provide(
    SessionPool.make({ endpoint: Endpoint.http(server.url), ...options }),
    captureLogs().layer
  )
  const reader = Effect.fnUntraced(function* (session: Session = pool.session(), uri = URI) {
    const events: Array<string> = []
    const fiber = yield* Effect.forkScoped(
      Stream.runForEach(session.subscribe(uri), ({ type }) => Effect.sync(() => events.push(type)))
    )
    const hearsChange = Effect.suspend(() => {
      const before = events.length
      return until(() => [server.change(uri)] && events.slice(before).includes("updated"))
    })
    return { events, fiber, hearsChange }
  })
  return { server, pool, reader }
})

describe.each(["legacy", "modern"] as const)("subscribe (%s)", (era) => {
  it.live("gives each reader its own resource's changes, once, and one reader's end leaves the other subscribed", () =>
    Effect.gen(function* () {
      const { server, reader, pool } = yield* setUp(era)
      const [first, second, other] = [yield* reader(), yield* reader(), yield* reader(undefined, "file:///notes-2")]
      yield* Effect.all([first.hearsChange, second.hearsChange])
      assert.deepStrictEqual(other.events, [])
      yield* Fiber.interrupt(first.fiber)
      yield* second.hearsChange
      assert.notInclude(second.events, "resync")
      assert.strictEqual(server.count("resources/unsubscribe"), 0)
      assert.strictEqual(server.count("subscriptions/listen"), era === "modern" ? 2 : 0)
      yield* Fiber.interruptAll([second.fiber, other.fiber])
      assert.strictEqual((yield* pool.stats).busy, 0)
      if (era === "legacy") yield* until(() => server.count("resources/unsubscribe") === 2)
    })
  )

  it.live.each(["a gap", "a restart"])("says resync after %s, when changes can be heard again", (upset) =>
    Effect.gen(function* () {
      const { server, reader } = yield* setUp(era)
      const { events, hearsChange } = yield* reader()
      yield* hearsChange
      if (upset === "a restart") server.sessions.clear()
      server.server.closeAllConnections()
      yield* until(() => events.includes("resync"))
      server.change()
      yield* until(() => events.at(-1) === "updated")
    })
  )

  it.live("fails at once with listen: false, and ends when its session is closed", () =>
    Effect.gen(function* () {
      const { server, reader, pool } = yield* setUp(era)
      const deaf = yield* SessionPool.make({ endpoint: Endpoint.http(server.url, { listen: false }) })
      assert.match((yield* Effect.flip(Stream.runDrain(deaf.session().subscribe(URI)))).message, /listen: false/)
      const { fiber, hearsChange } = yield* reader()
      yield* hearsChange
      yield* pool.close()
      yield* Fiber.join(fiber)
    })
  )

  it.live("fails with the server's answer if it has no subscriptions", () =>
    Effect.gen(function* () {
      const { server, pool } = yield* setUp(era)
      const error = { code: -32601, message: "Method not found" }
      server.divert = ({ id, method }) =>
        /subscri/.test(method) ? Response.json({ jsonrpc: "2.0", id, error }) : undefined
      assert.include(yield* Effect.flip(Stream.runDrain(pool.session().subscribe(URI))), { code: -32601 })
    })
  )

  it.live("is an async iterable in the Promise API", () =>
    Effect.gen(function* () {
      const server = yield* serverOf(era)
      const pool = yield* Effect.acquireRelease(
        Effect.promise(() => createSessionPool({ endpoint: Endpoint.http(server.url) })),
        (pool) => Effect.promise(pool.shutdown)
      )
      let first: unknown
      const reading = (async () => {
        for await (first of pool.session().subscribe(URI)) break
      })()
      yield* until(() => [server.change()] && first !== undefined)
      yield* Effect.promise(() => reading)
      assert.deepStrictEqual([first, (yield* Effect.promise(pool.stats)).busy], [{ type: "updated", uri: URI }, 0])
    })
  )
})

describe("in revision 2025-11-25", () => {
  it.live("a lease's subscription fails when its session is lost", () =>
    Effect.gen(function* () {
      const { server, pool, reader } = yield* setUp("legacy")
      const { fiber, hearsChange } = yield* reader(yield* pool.lease())
      yield* hearsChange
      server.sessions.clear()
      server.server.closeAllConnections()
      assert.include(yield* Effect.flip(Fiber.join(fiber)), { _tag: "SessionTerminated" })
    })
  )

  it.effect("a subscription outlives a stored session that the server has forgotten", () =>
    Effect.gen(function* () {
      let forgotten = ""
      const { session, sent, seen } = yield* withScript(
        ({ sessionId, method, response }) => sessionId === forgotten && (method === "GET" ? response.send(404) : true),
        { retain: "1 hour", idleTimeToLive: 1000 }
      )
      yield* session.ping()
      yield* advance(1000)
      forgotten = "session-1"
      const reader = yield* Effect.forkChild(Stream.runHead(session.subscribe(URI)))
      // The GET is refused before any request is.
      yield* advance(0)
      for (const { response } of seen.filter(({ method }) => method !== "GET")) response.send(404)
      yield* advance(1000)
      assert.deepStrictEqual(yield* Fiber.join(reader), Option.some({ type: "resync" as const }))
      assert.strictEqual(sent("resources/subscribe").at(-1)?.sessionId, "session-2")
    })
  )

  it.effect("a subscription backs off while the server loses each session that has subscribed", () =>
    Effect.gen(function* () {
      const lost = new Set<unknown>()
      const { pool, session, sent } = yield* withScript(({ sessionId, method, id, response }) => {
        if (lost.has(sessionId)) return response.send(404)
        if (method !== "resources/subscribe") return false
        response.answer({ id, result: {} })
        lost.add(sessionId)
        return sent("GET").at(-1)?.response.cut()
      })
      const reader = yield* Effect.forkChild(Stream.runDrain(session.subscribe(URI)))
      for (let step = 0; step < 20; step++) yield* advance(500)
      assert.isAbove(sent("initialize").length, 5)
      assert.isBelow(sent("initialize").length, 15)
      yield* pool.closeAll()
      yield* Fiber.join(reader)
    })
  )

  it.live("a subscription fails if the server has no GET stream", () =>
    Effect.gen(function* () {
      const { server, pool } = yield* setUp("legacy")
      server.divert = ({ method }) => (method === "GET" ? new Response(null, { status: 405 }) : undefined)
      assert.match((yield* Effect.flip(Stream.runDrain(pool.session().subscribe(URI)))).message, /offers no stream/)
    })
  )
})

describe("in revision 2026-07-28", () => {
  it.live("onNotification hears of changed lists, though its first subscription gets an error", () =>
    Effect.gen(function* () {
      const heard: Array<string> = []
      const { server, pool } = yield* setUp("modern", {
        onNotification: ({ notification }) => heard.push(notification.method)
      })
      const error = { code: -32603, message: "Not now" }
      server.divert = ({ id, method }) =>
        method === "subscriptions/listen" && server.count(method) === 1
          ? Response.json({ jsonrpc: "2.0", id, error })
          : undefined
      yield* pool.session().ping()
      yield* until(() => [server.notify.resourcesChanged()] && heard.length > 0)
      assert.deepStrictEqual([heard[0], (yield* pool.stats).busy], ["notifications/resources/list_changed", 0])
    })
  )

  it.live("logLevel goes with each request, and a notification has its envelope", () =>
    Effect.gen(function* () {
      const { server, pool } = yield* setUp("modern", { logLevel: "error" })
      yield* pool.session().listResources()
      assert.strictEqual(server.bodies.at(-1).params._meta["io.modelcontextprotocol/logLevel"], "error")
      yield* pool.session().notify("acme/hint")
      assert.deepStrictEqual([server.count("acme/hint"), server.count("logging/setLevel")], [1, 0])
    })
  )
})
