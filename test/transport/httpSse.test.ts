import { assert, describe, it } from "@effect/vitest"
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js"
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js"
import { Effect } from "effect"
import { Endpoint, SessionPool } from "mcp-sessions"
import { listen, reply, sdkServer } from "../support/httpServer.ts"
import { never, textOf, until } from "../support/pool.ts"
import { DONE, HELLO, type Script, type Seen, withScript } from "../support/scripted.ts"

/** The SDK's HTTP+SSE server. It announces `/messages`, and a proxy routes only `route` to that. */
const sseServer = Effect.fnUntraced(function* (route = "/messages", postStatus: number | "stream" = 405) {
  const transports = new Map<string, SSEServerTransport>()
  const state = { transports, streams: 0, runs: 0, getStatus: 200 }
  const { origin } = yield* listen(async (req, res) => {
    const { pathname, searchParams } = new URL(req.url!, "http://localhost")
    if (pathname === route) return transports.get(searchParams.get("sessionId")!)!.handlePostMessage(req, res)
    if (!pathname.endsWith("/sse")) return reply(res, 404, `Cannot POST ${req.url}`)
    if (req.method === "POST" && postStatus !== "stream") return reply(res, postStatus)
    if (state.getStatus !== 200) return reply(res, state.getStatus)
    state.streams++
    const transport = new SSEServerTransport("/messages", res)
    transports.set(transport.sessionId, transport)
    res.on("close", () => transports.delete(transport.sessionId))
    const server = new McpServer({ name: "old", version: "1.0.0" })
    server.registerTool("count", {}, () => ({ content: [{ type: "text", text: `${++state.runs}` }] }))
    return server.connect(transport)
  })
  return Object.assign(state, { origin })
})

const count = (endpoint: Endpoint, options = {}) =>
  Effect.flatMap(SessionPool.make({ endpoint, ...options }), (pool) =>
    Effect.map(pool.session().callTool("count"), textOf)
  )

describe("HTTP+SSE under a proxy's prefix", () => {
  it.live.each(["/team/v1/messages", "/team/messages", "/messages"])("finds its messages at %s", (route) =>
    Effect.gen(function* () {
      const server = yield* sseServer(route)
      assert.strictEqual(yield* count(Endpoint.sse(`${server.origin}/team/v1/sse`)), "1")
      assert.strictEqual(server.streams, 1)
    })
  )

  it.live("says at once what to change if they have no route", () =>
    Effect.gen(function* () {
      const server = yield* sseServer("/elsewhere")
      const error = yield* Effect.flip(count(Endpoint.sse(`${server.origin}/team/sse`)))
      assert.include(error, { _tag: "RequestError", status: 404 })
      assert.include(error.message, "public prefix")
      assert.strictEqual(server.streams, 1)
    })
  )
})

describe("a later endpoint event", () => {
  it.effect.each([
    ["/second", "/second"],
    ["http://elsewhere.invalid/second", "/first"]
  ])("for %s sends messages to %s", ([later, path]) =>
    Effect.gen(function* () {
      let stream: Seen
      const script: Script = (seen) => {
        const { method, id, response } = seen
        if (method === "GET") {
          stream = seen
          return stream.write("event: endpoint\ndata: /first\n\n")
        }
        if (seen.path === "/mcp") return response.send(405)
        if (method === "ping") stream.write(`event: endpoint\ndata: ${later}\n\n`)
        response.send(202)
        return id && stream.response.sendEvent({ id, result: method === "initialize" ? HELLO : DONE })
      }
      const { session, sent } = yield* withScript(script, {}, { fallback: "sse" })
      yield* session.ping()
      yield* session.callTool("work")
      assert.strictEqual(sent("tools/call")[0]!.path, path)
    })
  )
})

describe("Endpoint.http at an HTTP+SSE server", () => {
  it.live.each([404, 405, "stream"] as const)("whose answer to a POST is %s says what to change", (answer) =>
    Effect.gen(function* () {
      const server = yield* sseServer(undefined, answer)
      const error = yield* Effect.flip(count(Endpoint.http(`${server.origin}/sse`)))
      assert.strictEqual(error._tag, "RequestError")
      assert.include(error.message, "Endpoint.sse")
    })
  )

  it.live.each([404, 405, "stream"] as const)("falls back after %s, and leaves no stream open", (answer) =>
    Effect.gen(function* () {
      const server = yield* sseServer(undefined, answer)
      assert.strictEqual(yield* Effect.scoped(count(Endpoint.http(`${server.origin}/sse`, { fallback: "sse" }))), "1")
      yield* until(() => server.transports.size === 0)
    })
  )

  it.live("does not retain a session that fell back, since its stream is the session", () =>
    Effect.gen(function* () {
      const server = yield* sseServer()
      const endpoint = Endpoint.http(`${server.origin}/sse`, { fallback: "sse" })
      const pool = yield* SessionPool.make({ endpoint, retain: "1 hour", capacity: 1, retry: never })
      for (const principal of ["a", "b", "a"]) yield* pool.session({ principal }).callTool("count")
      assert.deepStrictEqual([server.streams, server.runs], [3, 3])
    })
  )

  it.live.each([
    [503, 200, { _tag: "Unavailable", status: 503 }],
    [405, 502, { _tag: "Unavailable", status: 502 }],
    [405, 401, { _tag: "Unauthorized", status: 401 }],
    [404, 405, { _tag: "RequestError", status: 404 }]
  ] as const)("does not fall back when the POST and the GET get %j", ([postStatus, getStatus, failure]) =>
    Effect.gen(function* () {
      const server = Object.assign(yield* sseServer(undefined, postStatus), { getStatus })
      const endpoint = Endpoint.http(`${server.origin}/sse`, { fallback: "sse" })
      assert.include(yield* Effect.flip(count(endpoint, { retry: never })), failure)
      assert.strictEqual(server.streams, 0)
    })
  )
})

describe("the fallback option", () => {
  it.live("changes nothing at a server of Streamable HTTP", () =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      assert.strictEqual(yield* Effect.scoped(count(Endpoint.http(server.url, { fallback: "sse" }))), "1")
      assert.deepStrictEqual([server.count("initialize"), server.count("DELETE")], [1, 1])
    })
  )

  it.effect("is refused beside protocol: modern", () =>
    Effect.gen(function* () {
      const endpoint = Endpoint.http("http://localhost/mcp", { fallback: "sse", protocol: "modern" })
      assert.include((yield* Effect.flip(SessionPool.make({ endpoint }))).message, "fallback")
    })
  )
})
