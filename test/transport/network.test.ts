import { once } from "node:events"
import { type AddressInfo, connect, createServer, type Socket } from "node:net"
import { assert, describe, it } from "@effect/vitest"
import { Effect } from "effect"
import { TestClock } from "effect/testing"
import { Endpoint, SessionPool } from "mcp-sessions"
import { Agent, type Dispatcher, getGlobalDispatcher, ProxyAgent, setGlobalDispatcher } from "undici"
import { listen, reply, sdkServer } from "../support/httpServer.ts"
import { never, textOf, times, until } from "../support/pool.ts"
import { runProgram } from "./fixtures/run.ts"

const sessionAt = (url: string, http: Endpoint.HttpOptions = {}, options = {}) =>
  Effect.map(SessionPool.make({ endpoint: Endpoint.http(url, http), retry: never, ...options }), (pool) =>
    pool.session()
  )

const owned = <D extends Dispatcher>(dispatcher: D) =>
  Effect.acquireRelease(Effect.succeed(dispatcher), () => Effect.promise(() => dispatcher.destroy()))

describe("headers", () => {
  it.live.each([
    [{}, "mcp-sessions"],
    [{ "User-Agent": "mine/1" }, "mine/1"]
  ] as const)("%j give every request the User-Agent %s", ([headers, expected]) =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      yield* Effect.scoped(
        Effect.gen(function* () {
          yield* (yield* sessionAt(server.url, { headers })).ping()
          yield* until(() => server.count("GET") === 1)
        })
      )
      assert.strictEqual(server.count("DELETE"), 1)
      for (const { req } of server.seen) assert.strictEqual(req.headers["user-agent"], expected)
    })
  )

  it.live("may ask for compression, and lose the line break that ends a token from a file", () =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      const headers = { "accept-encoding": "gzip", authorization: "Bearer abc\r\n" }
      yield* (yield* sessionAt(server.url, { headers })).ping()
      assert.include(server.seen[0]!.req.headers, { "accept-encoding": "gzip", authorization: "Bearer abc" })
    })
  )
})

/** A proxy that reaches the server at `origin`, and nothing else. */
const proxyTo = Effect.fnUntraced(function* (origin: string) {
  const ports = new Set<number | undefined>()
  const proxy = yield* listen((_, res) => reply(res, 405))
  proxy.server.on("connect", (_, near: Socket) => {
    const far = connect(Number(new URL(origin).port), "127.0.0.1", () => {
      ports.add(far.localPort)
      near.write("HTTP/1.1 200 OK\r\n\r\n")
      near.pipe(far).pipe(near)
    })
    near.on("error", () => {}).on("close", () => far.destroy())
    far.on("error", () => {}).on("close", () => near.destroy())
  })
  return { origin: proxy.origin, ports }
})

const asGlobal = (dispatcher: Dispatcher) =>
  Effect.acquireRelease(
    Effect.sync(() => {
      const previous = getGlobalDispatcher()
      setGlobalDispatcher(dispatcher)
      return previous
    }),
    (previous) => Effect.sync(() => setGlobalDispatcher(previous))
  )

describe("requests take the route of fetch", () => {
  const proxied = Effect.gen(function* () {
    const server = yield* sdkServer()
    const proxy = yield* proxyTo(server.origin)
    const routes: Array<string> = []
    server.intercept = ({ method, req }) => {
      if (method === "tools/call") routes.push(proxy.ports.has(req.socket.remotePort) ? "proxy" : "direct")
    }
    return { url: server.url, proxy: proxy.origin, routes }
  })

  it.live("through a global dispatcher, for as long as one is set, unless the endpoint has its own", () =>
    Effect.gen(function* () {
      const { url, proxy, routes } = yield* proxied
      const session = yield* sessionAt(url)
      const withOwn = yield* sessionAt(url, { dispatcher: yield* owned(new Agent()) })
      const dispatcher = yield* owned(new ProxyAgent(proxy))
      const calls = Effect.andThen(session.callTool("count"), withOwn.callTool("count"))
      yield* session.callTool("count")
      yield* Effect.scoped(Effect.andThen(asGlobal(dispatcher), calls))
      yield* session.callTool("count")
      assert.deepStrictEqual(routes, ["direct", "proxy", "direct", "direct"])
    })
  )

  it.live("through a dispatcher that was set before the import, of the undici inside Node", () =>
    Effect.gen(function* () {
      const { url, proxy, routes } = yield* proxied
      const preload = new URL("fixtures/tunnelFetch.js", import.meta.url).href
      const env = { TUNNEL: proxy, NODE_OPTIONS: `--import=${preload}` }
      yield* runProgram("callOnce.ts", [url, "count"], { env })
      assert.deepStrictEqual(routes, ["proxy"])
    })
  )

  it.live("with NODE_USE_ENV_PROXY, which Node 20 ignores", () =>
    Effect.gen(function* () {
      const { url, proxy, routes } = yield* proxied
      const isHeeded = process.allowedNodeEnvironmentFlags.has("--use-env-proxy")
      const env = { NODE_USE_ENV_PROXY: "1", http_proxy: proxy }
      yield* runProgram("callOnce.ts", [url, "count"], { env })
      yield* runProgram("callOnce.ts", [url, "count"], { env: { ...env, no_proxy: "127.0.0.1" } })
      assert.deepStrictEqual(routes, [isHeeded ? "proxy" : "direct", "direct"])
    })
  )
})

describe("a redirect", () => {
  it.live.each([301, 302, 303])("%i of a GET is followed within the origin", (status) =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      server.intercept = ({ method, req, res }) =>
        method === "GET" && req.url === "/mcp" && reply(res, status, "", { location: "/mcp/" })
      yield* (yield* sessionAt(server.url)).ping()
      yield* until(() => server.seen.some(({ method, req }) => method === "GET" && req.url === "/mcp/"))
    })
  )

  /** Takes requests for any origin to one server, and says in a header which origin was meant. */
  const everyOriginAt = (origin: string) =>
    Effect.map(owned(new Agent()), (agent) =>
      agent.compose((dispatch) => (options, handler) => {
        const headers = { ...(options.headers as Record<string, string>), "x-origin": String(options.origin) }
        return dispatch({ ...options, origin, headers }, handler)
      })
    )

  it.live.each([
    ["http://mcp.test", "https://mcp.test", true],
    ["http://mcp.test", "https://mcp.test:8443", false],
    ["http://mcp.test", "https://other.test", false],
    ["https://mcp.test", "http://mcp.test", false]
  ] as const)("from %s to %s is followed: %s", ([from, to, isFollowed]) =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      server.intercept = ({ req, res }) =>
        req.headers["x-origin"] === from && reply(res, 308, "", { location: `${to}/mcp` })
      const session = yield* sessionAt(`${from}/mcp`, { dispatcher: yield* everyOriginAt(server.origin) })
      const outcome = yield* Effect.match(session.callTool("count"), { onSuccess: textOf, onFailure: (e) => e.reason })
      assert.strictEqual(outcome, isFollowed ? "1" : "redirect")
      assert.strictEqual(
        server.seen.some(({ req }) => req.headers["x-origin"] === to),
        isFollowed
      )
    })
  )
})

/** Forwards to `origin`. After `forget`, the connections of that time are reset, or ignored, at their next bytes. */
const natBefore = Effect.fnUntraced(function* (origin: string, manner: "reset" | "silence") {
  const links = new Map<Socket, Socket>()
  const nat = createServer((near) => {
    const far = connect(Number(new URL(origin).port), "127.0.0.1")
    links.set(near, far)
    near.pipe(far).pipe(near)
    for (const socket of [near, far]) socket.on("error", () => {})
  })
  yield* Effect.promise(() => once(nat.listen(0, "127.0.0.1"), "listening"))
  yield* Effect.addFinalizer(() =>
    Effect.sync(() => {
      nat.close()
      for (const socket of [...links].flat()) socket.destroy()
    })
  )
  const forget = (): void => {
    for (const [near, far] of links) {
      near.unpipe(far).on("data", () => manner === "reset" && near.resetAndDestroy())
      near.resume()
    }
  }
  return { url: `http://127.0.0.1:${(nat.address() as AddressInfo).port}/mcp`, forget, links }
})

describe("idle sockets", () => {
  it.live.each(["reset", "silence"] as const)("that a NAT has forgotten cost one call (%s)", (manner) =>
    Effect.gen(function* () {
      const server = yield* sdkServer({ json: true })
      const nat = yield* natBefore(server.origin, manner)
      server.server.keepAliveTimeout = 60_000
      const session = yield* sessionAt(nat.url, { listen: false })
      yield* times(40, () => session.ping())
      assert.isAtLeast(nat.links.size, 40)
      nat.forget()
      const first = yield* Effect.flip(session.callTool("count", {}, { timeout: manner === "silence" ? 200 : 60_000 }))
      assert.strictEqual(first._tag, "OutcomeUnknown")
      for (let n = 1; n <= 5; n++) assert.strictEqual(textOf(yield* session.callTool("count")), `${n}`)
    })
  )

  it.effect.each([
    [undefined, 1000],
    ["timeout=10", 8000],
    ["timeout=600, max=100", 30_000]
  ] as const)("with the hint %s are used for %i ms", ([hint, millis]) =>
    Effect.gen(function* () {
      const server = yield* sdkServer({ json: true })
      server.server.keepAliveTimeout = 0
      server.intercept = ({ res }) => void (hint && res.setHeader("keep-alive", hint))
      const session = yield* sessionAt(server.url, { listen: false, protocol: "legacy" })
      const socketAfter = Effect.fnUntraced(function* (idle: number) {
        yield* TestClock.adjust(idle)
        yield* session.ping()
        return server.seen.at(-1)!.req.socket
      })
      const first = yield* socketAfter(0)
      assert.isTrue((yield* socketAfter(millis)) === first)
      assert.isFalse((yield* socketAfter(millis + 1)) === first)
    })
  )
})
