import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { Endpoint, SessionPool } from "mcp-sessions"
import { cutOff } from "../../../src/server/internal/backend/messages.ts"
import { reply, rpcError, type Seen, sdkServer } from "../../support/httpServer.ts"
import { never, textOf, times, until } from "../../support/pool.ts"

type Answer = (seen: Seen) => unknown
const fixed =
  (status: number, body?: unknown, headers?: object): Answer =>
  ({ res }) =>
    reply(res, status, body, headers)
const own =
  (status: number, code: number, message: string): Answer =>
  ({ res, body }) =>
    reply(res, status, rpcError(code, message, body?.id))

const losses: Record<string, Answer> = {
  "TypeScript and C# SDKs": fixed(404, rpcError(-32001, "Session not found")),
  "TypeScript 1.x examples": fixed(400, rpcError(-32000, "Bad Request: No valid session ID provided")),
  "a restarted TypeScript transport": fixed(400, rpcError(-32000, "Bad Request: Server not initialized")),
  "Python before 1.26": fixed(400, "Bad Request: No valid session ID provided"),
  "Python since": fixed(404, rpcError(-32600, "Session not found", "server-error")),
  "Go, Playwright and Rust": fixed(404, "session not found"),
  Java: fixed(404, { message: "Session not found: abc", stackTrace: [] }),
  "Rust before 0.17": fixed(401, "Unauthorized: Session not found"),
  "an empty 404": fixed(404),
  "a 410 in German": fixed(410, "Sitzung abgelaufen"),
  "an empty 400": fixed(400),
  "a 422 with the request's id": own(422, -32099, "stale handle"),
  "a 403 that names the session": fixed(403, "unknown session"),
  "a JSON-RPC error in a 200": own(200, -32001, "Session expired")
}

describe("a server that has forgotten its sessions", () => {
  it.live.each(Object.keys(losses))("gets 50 calls through with one handshake and 50 runs: %s", (wording) =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      server.unknownSession = losses[wording]
      const pool = yield* SessionPool.make({ endpoint: Endpoint.http(server.url) })
      yield* pool.session().listTools()
      server.sessions.clear()
      const results = yield* times(50, (n) => pool.session().callTool("echo", { text: `${n}` }))
      assert.deepStrictEqual(
        results.map(textOf),
        Array.from({ length: 50 }, (_, n) => `${n}`)
      )
      assert.deepStrictEqual([server.count("initialize"), server.runs], [2, 50])
      assert.isAtMost(server.count("ping"), 1)
    })
  )

  it.live("is replaced after a 500 that names the session, though that call is not repeated", () =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      server.unknownSession = fixed(500, "Error: no transport for session")
      const pool = yield* SessionPool.make({ endpoint: Endpoint.http(server.url, { listen: false }) })
      yield* pool.session().ping()
      server.sessions.clear()
      assert.strictEqual((yield* Effect.flip(pool.session().callTool("count")))._tag, "OutcomeUnknown")
      yield* until(async () => (await Effect.runPromise(pool.stats)).totals.lost === 1)
      assert.strictEqual(textOf(yield* pool.session().callTool("count")), "1")
    })
  )

  it.live.each(["a ping then gets 404", "progress came first"])(
    "does not run a tool again that took the session down with it, when %s",
    (evidence) =>
      Effect.gen(function* () {
        const server = yield* sdkServer()
        const pool = yield* SessionPool.make({ endpoint: Endpoint.http(server.url, { listen: false }) })
        const progresses = evidence === "progress came first"
        if (progresses) server.unknownSession = own(200, -32603, "Browser session crashed")
        server.intercept = ({ method, res, body }) => {
          if (method !== "tools/call" || server.runs++ > 0) return false
          server.sessions.clear()
          const progress = { method: "notifications/progress", params: { progressToken: body.id, progress: 1 } }
          const events = [...(progresses ? [progress] : []), rpcError(-32603, "Browser session crashed", body.id)]
          const stream = events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("")
          return reply(res, 200, stream, { "content-type": "text/event-stream" })
        }
        assert.include(yield* Effect.flip(pool.session().callTool("count")), { _tag: "RequestError", code: -32603 })
        yield* until(async () => (await Effect.runPromise(pool.stats)).totals.lost === 1)
        assert.strictEqual(server.runs, 1)
      })
  )

  it.live("does not tear down a sibling that is still being answered", () =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      const session = (yield* SessionPool.make({ endpoint: Endpoint.http(server.url) })).session()
      const sibling = yield* Effect.forkChild(session.callTool("wait"))
      yield* until(() => server.runs === 1)
      server.sessions.clear()
      yield* session.callTool("count")
      server.release()
      assert.strictEqual(textOf(yield* Fiber.join(sibling)), "released")
      assert.strictEqual(server.runs, 1)
    })
  )
})

const lookAlikes: Record<string, [Answer, string]> = {
  "404 with -32601": [own(404, -32601, "Method not found"), "RequestError"],
  "404 about a resource": [own(404, -32602, "No such session recording"), "RequestError"],
  "400 about this request": [own(400, -32602, "Invalid argument: session not found"), "RequestError"],
  "400 as text": [fixed(400, "Bad Request"), "RequestError"],
  "413": [fixed(413), "RequestError"],
  "a JSON-RPC error about a session": [own(200, -32603, "Session not found"), "RequestError"],
  "plain 401": [fixed(401, "Unauthorized"), "Unauthorized"],
  "401 about the login": [fixed(401, "Your session expired", { "www-authenticate": "Bearer" }), "Unauthorized"],
  "plain 403": [fixed(403, "Forbidden"), "Unauthorized"],
  "429": [fixed(429, "Too many requests in this session"), "Unavailable"],
  "503 with Retry-After": [fixed(503, "", { "retry-after": "1" }), "Unavailable"],
  "a host's refusal in a 200": [fixed(200, "", { "mcp-sessions-refused": "503", "retry-after": "1" }), "Unavailable"],
  "a refusal in a 200 that names another status": [fixed(200, "", { "mcp-sessions-refused": "404" }), "OutcomeUnknown"],
  "408, which some servers give for a slow handler": [fixed(408), "OutcomeUnknown"],
  "503": [fixed(503), "OutcomeUnknown"],
  "502": [fixed(502, "<html>Bad Gateway</html>"), "OutcomeUnknown"],
  "a host that stopped the call": [({ res, body }) => reply(res, 200, cutOff(body.id, "shutdown")), "OutcomeUnknown"],
  "a dropped socket": [({ res }) => Boolean(res.destroy()), "OutcomeUnknown"],
  "a stream that ends early": [fixed(200, ": hello\n\n", { "content-type": "text/event-stream" }), "OutcomeUnknown"],
  "HTML in a 200": [fixed(200, "<html></html>"), "InvalidResult"],
  "another request's result": [fixed(200, { jsonrpc: "2.0", id: 0, result: { content: [] } }), "InvalidResult"],
  "content that is no list": [
    ({ res, body }) => reply(res, 200, { id: body.id, result: { content: "hi" } }),
    "InvalidResult"
  ],
  "a tool's own text": [
    ({ res, body }) =>
      reply(res, 200, {
        id: body.id,
        result: { isError: true, content: [{ type: "text", text: "Session not found" }] }
      }),
    "ToolError"
  ]
}

describe("a failure that is no loss", () => {
  it.live.each(Object.keys(lookAlikes))("is typed, is sent once and keeps the session: %s", (name) =>
    Effect.gen(function* () {
      const [answer, tag] = lookAlikes[name]
      const server = yield* sdkServer()
      const pool = yield* SessionPool.make({
        endpoint: Endpoint.http(server.url),
        ...(tag === "Unavailable" && { retry: never })
      })
      yield* pool.session().callTool("count")
      server.intercept = (seen) => seen.body?.params?.name === "odd" && answer(seen)
      // After an empty reply the result may yet come on the GET stream, so only its time limit ends the call.
      const timeout = tag === "OutcomeUnknown" ? 3000 : undefined
      assert.strictEqual((yield* Effect.flip(pool.session().callTool("odd", {}, { timeout })))._tag, tag)
      assert.strictEqual(textOf(yield* pool.session().callTool("count")), "2")
      assert.deepStrictEqual([server.count("initialize"), server.count("tools/call")], [1, 3])
    })
  )

  it.live.each([400, 404, 405, 406, 409])("keeps the session when the GET stream is refused with %i", (status) =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      server.intercept = ({ method, res }) => method === "GET" && reply(res, status)
      const session = (yield* SessionPool.make({ endpoint: Endpoint.http(server.url) })).session()
      yield* session.callTool("count")
      yield* until(() => server.count(status === 404 ? "ping" : "GET") > 0)
      yield* session.ping()
      assert.strictEqual(textOf(yield* session.callTool("count")), "2")
    })
  )

  it.live.each([401, 429])("keeps the session when the ping about a 400 gets %i", (status) =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      const session = (yield* SessionPool.make({ endpoint: Endpoint.http(server.url), retry: never })).session()
      yield* session.callTool("count")
      server.intercept = ({ method, res, body }) =>
        method === "ping" ? reply(res, status) : body?.params?.name === "odd" && reply(res, 400)
      yield* Effect.flip(session.callTool("odd"))
      assert.strictEqual(server.count("ping"), 1)
      assert.strictEqual(textOf(yield* session.callTool("count")), "2")
    })
  )

  it.live("does not take one call's bad header for a loss", () =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      server.intercept = ({ req, res }) => req.headers["x-request-id"] === "bad" && reply(res, 400)
      const pool = yield* SessionPool.make({ endpoint: Endpoint.http(server.url) })
      yield* pool.session().callTool("count")
      const error = yield* Effect.flip(pool.session({ headers: { "x-request-id": "bad" } }).callTool("count"))
      assert.strictEqual(error._tag, "RequestError")
      assert.strictEqual(textOf(yield* pool.session().callTool("count")), "2")
    })
  )

  it.live("reports a wrong path at once, and says so", () =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      server.intercept = fixed(404, "Not Found")
      const error = yield* Effect.flip(
        (yield* SessionPool.make({ endpoint: Endpoint.http(server.url) })).session().ping()
      )
      assert.include(error, { _tag: "RequestError", status: 404 })
      assert.include(error.message, "Check the URL")
      assert.strictEqual(server.count("initialize"), 1)
    })
  )
})
