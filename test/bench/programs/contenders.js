/**
 * The clients that are compared, each with its default options. Each makes, for a server's URL:
 * - `open(user)`, which opens that user's session;
 * - `drive(callers, next, check)`, which has each caller make the calls that `next` gives, one at a time, until it
 *   gives none, and hands each result to `check`.
 */
import { fileURLToPath } from "node:url"

const info = { name: "bench", version: "1.0.0" }
const MODERN = { versionNegotiation: { mode: { pin: "2026-07-28" } } }

const driving = (call) => (callers, next, check) =>
  Promise.all(
    Array.from({ length: callers }, async () => {
      for (let job = next(); job; job = next()) check(job, await call(job))
    })
  )

const endpointOf = (Endpoint, url) =>
  url === "stdio"
    ? Endpoint.stdio(process.execPath, [fileURLToPath(new URL("stdioServer.js", import.meta.url))])
    : Endpoint.http(url)

const effect = async (url, options) => {
  const { Effect, Scope } = await import("effect")
  const { Endpoint, SessionPool } = await import("mcp-sessions")
  const made = SessionPool.make({ endpoint: endpointOf(Endpoint, url), ...options })
  const pool = await Effect.runPromise(Scope.provide(made, Scope.makeUnsafe()))
  const caller = Effect.fnUntraced(function* (next, check) {
    for (let job = next(); job; job = next()) {
      check(job, yield* pool.session({ principal: job.user }).callTool(job.name, job.args))
    }
  })
  return {
    open: (principal) => Effect.runPromise(pool.session({ principal }).info),
    drive: (callers, next, check) =>
      Effect.runPromise(Effect.forEach(Array(callers), () => caller(next, check), { concurrency: "unbounded" }))
  }
}

const promise = async (url, options) => {
  const { createSessionPool, Endpoint } = await import("mcp-sessions/promise")
  const pool = await createSessionPool({ endpoint: endpointOf(Endpoint, url), ...options })
  return {
    open: (principal) => pool.session({ principal }).info(),
    drive: driving(({ user, name, args }) => pool.session({ principal: user }).callTool(name, args))
  }
}

const official = (url, { Client }, { StreamableHTTPClientTransport }) => {
  const clients = new Map()
  return {
    open: async (user) => {
      const client = new Client(info, url.endsWith("/modern") ? MODERN : undefined)
      await client.connect(new StreamableHTTPClientTransport(new URL(url)))
      clients.set(user, client)
    },
    drive: driving(({ user, name, args }) => clients.get(user).callTool({ name, arguments: args }))
  }
}

const sdk1 = async (url) =>
  official(
    url,
    await import("@modelcontextprotocol/sdk/client/index.js"),
    await import("@modelcontextprotocol/sdk/client/streamableHttp.js")
  )

const sdk2 = async (url) => {
  const sdk = await import("@modelcontextprotocol/client")
  return official(url, sdk, sdk)
}

/** The floor: the same request and the parsing of its reply, with no session, timeout or validation. */
const bare = async (url) => {
  const { Pool } = await import("undici")
  const { origin, pathname: path } = new URL(url)
  const pool = new Pool(origin)
  const headers = { "content-type": "application/json", accept: "application/json, text/event-stream" }
  let id = 0
  const call = ({ name, args }) =>
    new Promise((resolve, reject) => {
      const body = JSON.stringify({ jsonrpc: "2.0", id: ++id, method: "tools/call", params: { name, arguments: args } })
      let text = ""
      pool.dispatch(
        { method: "POST", path, headers, body },
        {
          onRequestStart: () => {},
          onResponseData: (_, chunk) => {
            text += chunk
          },
          onResponseEnd: () => resolve(JSON.parse(text.slice(text.indexOf("{"))).result),
          onResponseError: (_, error) => reject(error)
        }
      )
    })
  return { open: async () => {}, drive: driving(call) }
}

export const contenders = { effect, promise, sdk1, sdk2, bare }
