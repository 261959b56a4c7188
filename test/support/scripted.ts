/** A server in memory that a test scripts request by request, for answers that `FakeServer` never gives. */
import { Effect } from "effect"
import { type Endpoint, SessionPool } from "mcp-sessions"
import { FakeResponse } from "../../src/testing/internal/response.ts"
import { makeEndpoint } from "../../src/transport/Endpoint.ts"
import { httpConnector } from "../../src/transport/internal/connectors.ts"
import type { Wire } from "../../src/transport/internal/http/wire.ts"

export const SSE = { "content-type": "text/event-stream" }
export const HELLO = {
  protocolVersion: "2025-11-25",
  capabilities: { tools: {} },
  serverInfo: { name: "scripted", version: "1" }
}
export const DONE = { content: [{ type: "text", text: "done" }] }

export interface Seen {
  /** The JSON-RPC method, or else the HTTP one; `resume` for a GET with `Last-Event-ID`. */
  readonly method: string
  readonly id: any
  readonly params: any
  readonly path: string
  readonly headers: Readonly<Record<string, string>>
  readonly sessionId: string | undefined
  readonly response: FakeResponse
  /** Writes raw text to an event stream. */
  readonly write: (text: string) => void
  readonly refuseConnection: () => void
}

/** Gives `false` to leave the request to an ordinary server with sessions. */
export type Script = (seen: Seen) => unknown

export const scriptedEndpoint = (script: Script, http: Endpoint.HttpOptions = {}) => {
  const seen: Array<Seen> = []
  const sent = (method: string) => seen.filter((each) => each.method === method)
  let sessions = 0

  const serve = ({ method, id, response }: Seen): void => {
    if (method === "initialize") response.answer({ id, result: HELLO }, { "mcp-session-id": `session-${++sessions}` })
    else if (method === "GET") response.startStream()
    else if (id === undefined) response.send(202)
    else response.answer({ id, result: method === "tools/call" ? DONE : {} })
  }

  const wire: Wire = ({ method: verb, path, headers, body }, sink) => {
    const { id, params, method = headers["last-event-id"] ? "resume" : verb } = JSON.parse(body ?? "{}")
    const response = new FakeResponse(sink, new Set())
    const write = (text: string) => {
      response.startStream()
      sink.onData(Buffer.from(text))
    }
    const refuseConnection = () => {
      sink.onError(new Error("ECONNREFUSED"))
    }
    const request = { method, id, params, path, headers, sessionId: headers["mcp-session-id"], response, write }
    seen.push({ ...request, refuseConnection })
    if (verb === "POST") sink.onSent()
    if (script(seen.at(-1)!) === false) serve({ ...request, refuseConnection })
    return () => response.detach()
  }

  const endpoint = makeEndpoint("http", httpConnector("http", "http://scripted.invalid/mcp", http, wire))
  return { endpoint, seen, sent }
}

export const withScript = Effect.fnUntraced(function* (
  script: Script,
  options: Partial<SessionPool.Options<any>> = {},
  http: Endpoint.HttpOptions = {}
) {
  const { endpoint, seen, sent } = scriptedEndpoint(script, http)
  const another = () => SessionPool.make({ endpoint, ...options })
  const pool = yield* another()
  return { pool, session: pool.session({ principal: "alice" }), another, seen, sent }
})
