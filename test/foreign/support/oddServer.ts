/** A small correct server of Streamable HTTP or HTTP+SSE, of which a row of the table replaces one part. */
import { once } from "node:events"
import { createServer, type IncomingMessage, type OutgoingHttpHeaders, type ServerResponse } from "node:http"
import type { AddressInfo } from "node:net"
import { text } from "node:stream/consumers"
import type { AnyClient } from "./clients.ts"

/** One HTTP request, and the means to answer it. */
export interface Visit {
  readonly req: IncomingMessage
  readonly res: ServerResponse
  /** The JSON-RPC message, or an empty object. */
  readonly message: any
  /** The JSON-RPC method, "response" for a client's answer, or else the HTTP method. */
  readonly method: string
  /** Kept between the requests of one client. */
  readonly state: Record<string, any>
  /** True only the first time that it is asked. */
  readonly isFirst: () => boolean
  /** The correct response. For `tools/call`, making it runs the tool. */
  readonly answer: () => any
  readonly json: (body: unknown, headers?: OutgoingHttpHeaders, status?: number) => ServerResponse
  /** Sends the head of an event stream. */
  readonly stream: (headers?: OutgoingHttpHeaders) => ServerResponse
  readonly refuse: (status: number, headers?: OutgoingHttpHeaders) => ServerResponse
  /** Holds this GET as the session's stream. */
  readonly hold: (headers?: OutgoingHttpHeaders) => ServerResponse
  /** Sends a message on the held stream, once there is one. */
  readonly push: (message: unknown) => Promise<unknown>
  /** Resolves when the client has answered a request of the server. */
  readonly answered: Promise<void>
}

/** Answers in the server's place, unless it gives `PASS`. */
export type Quirk = (visit: Visit) => unknown
export const PASS = Symbol("the correct server answers")

export interface Row {
  /** Which official clients work with this server. Default: both. */
  readonly official?: "1.x" | "2.x" | "neither"
  /** The official clients that fail do so by waiting, so they are given little time. */
  readonly hangs?: boolean
  /** By `Visit.method`. `any` sees each request first. */
  readonly on?: Readonly<Record<string, Quirk>>
  readonly sessionless?: boolean
  /** The path and query of the URL that the client is given. Default: `/mcp`. */
  readonly path?: string
  /** For stdio: the name of a quirk in `programs/oddChild.mjs`. */
  readonly child?: string
  /** What the client does, ending with the text of one call. Default: a list, and then the call. */
  readonly use?: (client: AnyClient) => Promise<string>
}

export type Rows = Readonly<Record<string, Row>>

export const event = (message: unknown): string => `event: message\ndata: ${JSON.stringify(message)}\n\n`
export const rpc = (members: object) => ({ jsonrpc: "2.0", ...members })
export const WORK = { name: "work", inputSchema: { type: "object" } }

/** The `use` of a row in which progress must be heard. The server's result waits for a ping that follows it. */
export const withProgress = async (client: AnyClient): Promise<string> => {
  let heard = false
  const result = await client.call(() => {
    heard = true
  })
  return heard ? result : "no progress was heard"
}

const latch = <A>() => {
  let open: (value: A) => void = () => {}
  const opened = new Promise<A>((resolve) => {
    open = resolve
  })
  return { open, opened }
}

export const startOddServer = async (transport: "http" | "sse", { on = {}, sessionless, path = "/mcp" }: Row) => {
  const state = {}
  const held = latch<ServerResponse>()
  const answered = latch<void>()
  let runs = 0
  let asked = 0

  const answerTo = ({ id, method, params }: any) => {
    const serverInfo = { name: "odd", version: "1.0.0" }
    const results: Record<string, () => object> = {
      initialize: () => ({ protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo }),
      ping: () => ({}),
      "tools/list": () => ({ tools: [WORK] }),
      "tools/call": () => ({ content: [{ type: "text", text: `run ${++runs} ✓` }] })
    }
    const result = results[method]?.()
    return rpc(result ? { id, result } : { id, error: { code: -32601, message: "Method not found" } })
  }

  const visitOf = (req: IncomingMessage, res: ServerResponse, message: any): Visit => {
    const stream: Visit["stream"] = (headers) => {
      res.writeHead(200, { "content-type": "text/event-stream", ...headers }).flushHeaders()
      return res
    }
    return {
      req,
      res,
      message,
      state,
      stream,
      method: message.method ?? (req.method === "POST" ? "response" : req.method),
      isFirst: () => asked++ === 0,
      answer: () => answerTo(message),
      json: (body, headers, status = 200) =>
        res
          .writeHead(status, { "content-type": "application/json", ...headers })
          .end(typeof body === "string" || Buffer.isBuffer(body) ? body : JSON.stringify(body)),
      refuse: (status, headers) => res.writeHead(status, headers).end(),
      hold: (headers) => {
        held.open(stream(headers))
        return res
      },
      push: async (pushed) => (await held.opened).write(event(pushed)),
      answered: answered.opened
    }
  }

  const isRequest = ({ message }: Visit): boolean => message.method !== undefined && message.id !== undefined
  const correct: Record<typeof transport, Quirk> = {
    http: (visit) =>
      isRequest(visit) ? visit.json(visit.answer()) : visit.refuse(visit.req.method === "POST" ? 202 : 405),
    sse: (visit) => {
      if (visit.method === "GET") return visit.hold().write("event: endpoint\ndata: /messages?sessionId=one\n\n")
      visit.refuse(202)
      return isRequest(visit) && visit.push(visit.answer())
    }
  }

  const server = createServer(async (req, res) => {
    const visit = visitOf(req, res, JSON.parse((await text(req).catch(() => "")) || "{}"))
    if (visit.method === "response") answered.open()
    if (visit.method === "initialize" && transport === "http" && !sessionless) {
      res.setHeader("mcp-session-id", "the-session")
    }
    for (const quirk of [on.any, on[visit.method], correct[transport]]) {
      if (quirk && (await quirk(visit)) !== PASS) return
    }
  })
  await once(server.listen(0, "127.0.0.1"), "listening")
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}${path}`,
    runs: () => runs,
    close: () => server.close().closeAllConnections()
  }
}
