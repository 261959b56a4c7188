import { execFile } from "node:child_process"
import type { ServerResponse } from "node:http"
import { json as readJson } from "node:stream/consumers"
import { promisify } from "node:util"
import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { Endpoint, SessionPool } from "mcp-sessions"
import { Agent } from "undici"
import { bundled } from "../support/bundled.ts"
import { listen, reply, rpcError, sdkServer } from "../support/httpServer.ts"
import { never, textOf, times, until } from "../support/pool.ts"

const SSE = { "content-type": "text/event-stream" }

const setUp = Effect.fnUntraced(function* (options = {}, http: Endpoint.HttpOptions = {}, json = false) {
  const server = yield* sdkServer({ json })
  const pool = yield* SessionPool.make({ endpoint: Endpoint.http(server.url, http), ...options })
  return { server, pool, session: pool.session() }
})

describe("sockets", () => {
  it.live.each([false, true])("that drop lose no state and cause no handshake (JSON replies: %s)", (json) =>
    Effect.gen(function* () {
      const { server, session } = yield* setUp({}, {}, json)
      for (let round = 1; round <= 3; round++) {
        assert.strictEqual(textOf(yield* session.callTool("count")), `${round}`)
        yield* until(() => server.count("GET") >= round)
        server.server.closeAllConnections()
        yield* until(() => server.count("GET") > round)
      }
      assert.strictEqual(server.count("initialize"), 1)
    })
  )

  it.live("that are dropped just as they are reused repeat a read, and never a tool", () =>
    Effect.gen(function* () {
      const { server, session } = yield* setUp({}, { listen: false })
      yield* session.ping()
      let drops = 0
      server.intercept = ({ req }) => drops-- > 0 && Boolean(req.socket.resetAndDestroy())
      drops = 1
      assert.isNotEmpty(yield* session.listTools())
      drops = 1
      assert.include(yield* Effect.flip(session.callTool("count")), { _tag: "OutcomeUnknown", reason: "cut" })
      assert.strictEqual(server.count("tools/call"), 1)
    })
  )

  it.live("are reused from one call to the next", () =>
    Effect.gen(function* () {
      const { server, session } = yield* setUp({}, { listen: false })
      yield* Effect.repeat(session.callTool("count"), { times: 100 })
      assert.isBelow(new Set(server.seen.map(({ req }) => req.socket)).size, 10)
    })
  )

  it.live("are freed, and the call is cancelled on the server, when it is interrupted", () =>
    Effect.gen(function* () {
      const { server, session } = yield* setUp()
      const call = yield* Effect.forkChild(session.callTool("wait"))
      yield* until(() => server.runs === 1)
      const { socket } = server.seen.find(({ method }) => method === "tools/call")!.req
      yield* Fiber.interrupt(call)
      yield* until(() => server.cancelled === 1 && socket.destroyed)
      assert.strictEqual(server.count("notifications/cancelled"), 1)
    })
  )

  it.live("are freed at openTimeout when an open is given up, and initialize is not cancelled", () =>
    Effect.gen(function* () {
      const { server, session } = yield* setUp({ openTimeout: 2000, retry: never })
      server.intercept = () => true
      const call = yield* Effect.forkChild(session.ping())
      yield* until(() => server.count("initialize") === 1)
      yield* Fiber.interrupt(call)
      yield* until(() => server.sockets.size === 0)
      assert.strictEqual(server.seen.length, 1)
    })
  )

  it.live.each(["is answered", "drops"])("of an HTTP+SSE POST that hangs are freed when the stream %s", (ending) =>
    Effect.gen(function* () {
      let stream: ServerResponse
      let post: ServerResponse
      const { url } = yield* listen(async (req, res) => {
        if (req.method === "GET") {
          stream = res.writeHead(200, SSE)
          return stream.write("event: endpoint\ndata: /messages\n\n")
        }
        const { id, method, params }: any = await readJson(req)
        const answer = (result: object) => stream.write(`data: ${JSON.stringify({ id, result })}\n\n`)
        if (method === "tools/call") {
          post = res
          return ending === "drops" ? stream.destroy() : answer({ content: [] })
        }
        if (method === "initialize") answer({ ...params, serverInfo: params.clientInfo })
        return reply(res, 202)
      })
      const pool = yield* SessionPool.make({ endpoint: Endpoint.sse(url) })
      yield* Effect.result(pool.session().callTool("count"))
      yield* until(() => post.destroyed)
    })
  )

  it.live("are all closed by shutdown, with every session ended", () =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      yield* Effect.scoped(
        Effect.flatMap(SessionPool.make({ endpoint: Endpoint.http(server.url), capacity: 10 }), (pool) =>
          times(100, (n) => pool.session({ headers: { authorization: `Bearer ${n}` } }).callTool("count"))
        )
      )
      assert.deepStrictEqual([server.peak, server.sessions.size, server.count("DELETE")], [10, 0, 100])
      yield* until(() => server.sockets.size === 0)
    })
  )

  it.live("keep nothing alive after shutdown, so Node exits by itself", () =>
    Effect.gen(function* () {
      const { url } = yield* sdkServer()
      const program = yield* Effect.promise(() => bundled(new URL("../support/programs/shutdown.ts", import.meta.url)))
      const args = [program, url, "test/support/programs/stdioServer.mjs"]
      const { stdout } = yield* Effect.promise(() => promisify(execFile)(process.execPath, args, { timeout: 50_000 }))
      assert.strictEqual(stdout.trim(), "OutcomeUnknown,PoolClosed,OutcomeUnknown")
    })
  )

  it.live("may come from the user's dispatcher, which stays open", () =>
    Effect.gen(function* () {
      const dispatcher = new Agent()
      let connects = 0
      dispatcher.on("connect", () => connects++)
      yield* Effect.scoped(Effect.flatMap(setUp({}, { dispatcher }), ({ session }) => session.callTool("count")))
      assert.isAbove(connects, 0)
      assert.isFalse((dispatcher as any).closed)
      yield* Effect.promise(() => dispatcher.destroy())
    })
  )

  it.live("of the user's dispatcher are freed by shutdown, though a stream goes on after its result", () =>
    Effect.gen(function* () {
      const dispatcher = yield* Effect.acquireRelease(
        Effect.sync(() => new Agent()),
        (agent) => Effect.promise(() => agent.destroy())
      )
      const server = yield* sdkServer()
      server.intercept = ({ method, res, body }) => {
        if (method !== "ping") return false
        res.writeHead(200, SSE).write(`data: ${JSON.stringify({ id: body.id, result: {} })}\n\n`)
        return true
      }
      const made = SessionPool.make({ endpoint: Endpoint.http(server.url, { dispatcher }) })
      yield* Effect.scoped(Effect.flatMap(made, (pool) => pool.session().ping()))
      yield* until(() => server.seen.find(({ method }) => method === "ping")!.res.destroyed)
    })
  )
})

describe("a session from outside", () => {
  it.live("is used with no handshake, lists tools, outlives the pool, and is not healed", () =>
    Effect.gen(function* () {
      const { server, session } = yield* setUp()
      yield* session.callTool("count")
      const { sessionId } = yield* session.info
      const attach = Effect.map(SessionPool.make({ endpoint: Endpoint.http(server.url) }), (pool) =>
        pool.session({ sessionId })
      )
      yield* Effect.scoped(
        Effect.gen(function* () {
          const attached = yield* attach
          assert.lengthOf(yield* attached.listTools(), 4)
          assert.strictEqual(textOf(yield* attached.callTool("count")), "2")
        })
      )
      assert.strictEqual(server.count("DELETE"), 0)
      server.sessions.clear()
      assert.include(yield* Effect.flip((yield* attach).callTool("count")), {
        _tag: "SessionTerminated",
        reason: "attached"
      })
      assert.strictEqual(server.count("initialize"), 1)
    })
  )
})

describe("cookies", () => {
  it.live("go back to the server in their own session only, beside the caller's", () =>
    Effect.gen(function* () {
      const { server, pool } = yield* setUp()
      server.intercept = ({ method, res, req }) => {
        if (method === "initialize")
          res.setHeader("set-cookie", [`lb=${req.headers["x-user"]}; Path=/; HttpOnly`, "old=1; Max-Age=0"])
      }
      for (const user of ["a", "b"]) yield* pool.session({ headers: { "x-user": user, cookie: "mine=1" } }).ping()
      yield* pool.closeAll()
      for (const { method, req } of server.seen) {
        assert.strictEqual(
          req.headers.cookie,
          method === "initialize" ? "mine=1" : `mine=1; lb=${req.headers["x-user"]}`
        )
      }
      assert.strictEqual(server.count("DELETE"), 2)
    })
  )
})

describe("redirects", () => {
  it.live.each([307, 308])("%i within the origin keeps the body and the credentials", (status) =>
    Effect.gen(function* () {
      const { server, session } = yield* setUp({}, { headers: { authorization: "Bearer secret" } })
      server.intercept = ({ req, res }) => req.url === "/mcp" && reply(res, status, "", { location: "/mcp/" })
      assert.strictEqual(textOf(yield* session.callTool("echo", { text: "hi" })), "hi")
      assert.isTrue(server.seen.every(({ req }) => req.headers.authorization === "Bearer secret"))
    })
  )

  it.live("to another origin, in a loop or with 302 are refused", () =>
    Effect.gen(function* () {
      const other = yield* sdkServer()
      const { server, session } = yield* setUp()
      for (const [status, location] of [
        [307, other.url],
        [307, "/mcp"],
        [302, "/mcp/"]
      ] as const) {
        server.intercept = ({ res }) => reply(res, status, "", { location })
        assert.include(yield* Effect.flip(session.ping()), { _tag: "RequestError", reason: "redirect", status })
      }
      assert.isEmpty(other.seen)
    })
  )
})

describe("a reply stream that is cut", () => {
  const cutAfterPriming = ({ res }) => reply(res, 200, "id: e1\ndata:\n\n", SSE)
  const isResume = ({ req }) => req.headers["last-event-id"] !== undefined

  it.live("is resumed from its last event, and the tool runs once", () =>
    Effect.gen(function* () {
      const { server, session } = yield* setUp()
      server.intercept = (seen) => {
        if (seen.method === "tools/call") return cutAfterPriming(seen)
        if (!isResume(seen)) return false
        const { id } = server.seen.find(({ method }) => method === "tools/call")!.body
        const result = { content: [{ type: "text", text: seen.req.headers["last-event-id"] }] }
        return reply(seen.res, 200, `id: e2\ndata: ${JSON.stringify({ jsonrpc: "2.0", id, result })}\n\n`, SSE)
      }
      assert.strictEqual(textOf(yield* session.callTool("count")), "e1")
      assert.strictEqual(server.count("tools/call"), 1)
    })
  )

  it.live("is OutcomeUnknown when resuming gets a JSON-RPC error in a 200", () =>
    Effect.gen(function* () {
      const { server, session } = yield* setUp({}, { listen: false })
      server.unknownSession = ({ res }) => reply(res, 200, rpcError(-32001, "Session expired"))
      server.intercept = (seen) => {
        if (seen.method !== "tools/call" || server.runs++ > 0) return false
        server.sessions.clear()
        return cutAfterPriming(seen)
      }
      assert.include(yield* Effect.flip(session.callTool("count")), { _tag: "OutcomeUnknown", reason: "cut" })
      assert.strictEqual(server.runs, 1)
    })
  )

  it.live.each([200, 404])("is OutcomeUnknown when resuming only ever gets an empty %i", (status) =>
    Effect.gen(function* () {
      const { server, session } = yield* setUp()
      server.intercept = (seen) =>
        seen.method === "tools/call" ? cutAfterPriming(seen) : isResume(seen) && reply(seen.res, status, "", SSE)
      assert.include(yield* Effect.flip(session.callTool("count")), { _tag: "OutcomeUnknown", reason: "cut" })
      assert.strictEqual(server.count("tools/call"), 1)
      assert.strictEqual(server.seen.filter(isResume).length, 3)
    })
  )
})

describe("the GET stream", () => {
  it.live("answers the server's pings", () =>
    Effect.gen(function* () {
      const { server, session } = yield* setUp()
      yield* session.ping()
      yield* until(() => server.seen.some(({ method, res }) => method === "GET" && res.headersSent))
      const [{ server: mcp }] = server.sessions.values()
      assert.deepStrictEqual(yield* Effect.promise(() => mcp.server.ping()), {})
    })
  )

  it.live("is not opened with listen: false", () =>
    Effect.gen(function* () {
      const { server, session } = yield* setUp({}, { listen: false })
      yield* Effect.repeat(session.ping(), { times: 3 })
      assert.strictEqual(server.count("GET"), 0)
    })
  )
})

describe("limits", () => {
  const paged =
    (next: (page: number) => string | undefined) =>
    ({ method, body, res }) => {
      const page = Number(body?.params?.cursor ?? 0)
      const tools = [
        { name: `t${page}`, inputSchema: { type: "object" } },
        { name: "always", inputSchema: { type: "object" } }
      ]
      return method === "tools/list" && reply(res, 200, { id: body.id, result: { tools, nextCursor: next(page) } })
    }

  it.live("end a list at a repeated cursor, without duplicates", () =>
    Effect.gen(function* () {
      const { server, session } = yield* setUp()
      server.intercept = paged((page) => `${(page % 2) + 1}`)
      assert.deepStrictEqual(
        (yield* session.listTools()).map(({ name }) => name),
        ["t0", "always", "t1", "t2"]
      )
    })
  )

  it.live("refuse a list that never ends", () =>
    Effect.gen(function* () {
      const { server, session } = yield* setUp({ maxListPages: 5 })
      server.intercept = paged((page) => `${page + 1}`)
      assert.include(yield* Effect.flip(session.listTools()), { _tag: "InvalidResult", reason: "too-many-pages" })
      assert.strictEqual(server.count("tools/list"), 5)
    })
  )

  it.live.each([false, true])("refuse a large request or reply, and keep the session (JSON replies: %s)", (json) =>
    Effect.gen(function* () {
      const { server, session } = yield* setUp({ maxMessageSize: 2000 }, {}, json)
      yield* session.callTool("count")
      assert.include(yield* Effect.flip(session.callTool("echo", { text: "é".repeat(1500) })), {
        _tag: "RequestError",
        reason: "too-large"
      })
      server.intercept = ({ body }) => {
        if (body?.params?.name === "echo") body.params.arguments.text = "x".repeat(5000)
      }
      assert.include(yield* Effect.flip(session.callTool("echo", { text: "" })), {
        _tag: "InvalidResult",
        reason: "too-large"
      })
      assert.strictEqual(textOf(yield* session.callTool("count")), "2")
    })
  )
})

describe("errors", () => {
  it.live("mask the credentials, cookies and session id that a server quotes back", () =>
    Effect.gen(function* () {
      const { server, pool } = yield* setUp({ retry: never })
      const session = pool.session({ headers: { authorization: "Bearer sk-live-123", "x-tenant-key": "hunter22" } })
      const { sessionId } = yield* session.info
      for (const status of [200, 400, 401, 429, 500]) {
        server.intercept = ({ method, req, res, body }) => {
          const message = `bad token sk-live-123 and hunter22 in ${sessionId}`
          const error = { code: -32602, message, data: { headers: req.headers } }
          return method === "tools/call" && reply(res, status, { id: body.id, error })
        }
        const error = yield* Effect.flip(session.callTool("count"))
        const shown = `${error.message} ${JSON.stringify(error)} ${error.stack}`
        assert.include(shown, "bad token ***")
        for (const secret of ["sk-live-123", "hunter22", sessionId!]) assert.notInclude(shown, secret)
      }
    })
  )

  it.live.each(["http", "sse"] as const)("mask a key in the URL's query that a server quotes back: %s", (kind) =>
    Effect.gen(function* () {
      const { url } = yield* listen((req, res) => reply(res, 404, `Route ${req.url} not found`))
      const pool = yield* SessionPool.make({ endpoint: Endpoint[kind](`${url}?api_key=sk-live-123`) })
      assert.include((yield* Effect.flip(pool.session().ping())).message, "api_key=*** not found")
    })
  )

  it.live("refuse an HTTP+SSE endpoint event that points to another origin", () =>
    Effect.gen(function* () {
      const other = yield* sdkServer()
      const { url } = yield* listen((_, res) =>
        res.writeHead(200, SSE).write(`event: endpoint\ndata: ${other.url}\n\n`)
      )
      const error = yield* Effect.flip((yield* SessionPool.make({ endpoint: Endpoint.sse(url) })).session().ping())
      assert.include(error.message, "another origin")
      assert.isEmpty(other.seen)
    })
  )
})
