/** A real SDK 1.x server on a real socket, with a hook in front that can answer in its place. */
import { randomUUID } from "node:crypto"
import { createServer, type IncomingMessage, type RequestListener, type ServerResponse } from "node:http"
import type { Socket } from "node:net"
import { text } from "node:stream/consumers"
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js"
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js"
import { Effect } from "effect"
import { z } from "zod"

export const listen = (handler: RequestListener) =>
  Effect.acquireRelease(
    Effect.promise(async () => {
      const server = createServer(handler)
      const sockets = new Set<Socket>()
      server.on("connection", (socket) => sockets.add(socket.on("close", () => sockets.delete(socket))))
      await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve))
      const origin = `http://127.0.0.1:${(server.address() as any).port}`
      return { server, sockets, origin, url: `${origin}/mcp` }
    }),
    ({ server }) => Effect.sync(() => server.close().closeAllConnections())
  )

export interface Seen {
  readonly req: IncomingMessage
  readonly res: ServerResponse
  readonly body: any
  /** The JSON-RPC method, or else the HTTP one. */
  readonly method: string
  readonly sessionId: string | undefined
}

export const reply = (res: ServerResponse, status: number, body: unknown = "", headers = {}) => {
  const json = typeof body !== "string"
  res.writeHead(status, { "content-type": json ? "application/json" : "text/plain", ...headers })
  res.end(json ? JSON.stringify(body) : body)
  return true
}

export const rpcError = (code: number, message: string, id: unknown = null) => ({
  jsonrpc: "2.0",
  id,
  error: { code, message }
})

const say = (value: unknown) => ({ content: [{ type: "text" as const, text: String(value) }] })

export const sdkServer = Effect.fnUntraced(function* (options: { json?: boolean; eventStore?: () => any } = {}) {
  const sessions = new Map<string, { transport: StreamableHTTPServerTransport; server: McpServer }>()
  const state = {
    sessions,
    seen: [] as Array<Seen>,
    runs: 0,
    cancelled: 0,
    peak: 0,
    count: (method: string) => state.seen.filter((each) => each.method === method).length,
    /** Gives true if it has answered. */
    intercept: (_: Seen): unknown => false,
    unknownSession: ({ res }: Seen): unknown => reply(res, 404, rpcError(-32001, "Session not found")),
    release: () => {}
  }

  const open = async () => {
    let count = 0
    const server = new McpServer({ name: "real", version: "1.0.0" })
    server.registerTool("echo", { inputSchema: { text: z.string() } }, ({ text }) => {
      state.runs++
      return say(text)
    })
    server.registerTool("count", {}, () => say(++count))
    server.registerTool("whoami", {}, ({ sessionId }) => say(sessionId))
    server.registerTool("wait", {}, ({ signal }) => {
      state.runs++
      signal.addEventListener("abort", () => state.cancelled++)
      return new Promise((resolve) => {
        state.release = () => resolve(say("released"))
      })
    })
    const transport: StreamableHTTPServerTransport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      enableJsonResponse: options.json ?? false,
      eventStore: options.eventStore?.(),
      onsessioninitialized: (id) => {
        sessions.set(id, { transport, server })
        state.peak = Math.max(state.peak, sessions.size)
      },
      onsessionclosed: (id) => void sessions.delete(id)
    })
    await server.connect(transport as any)
    return transport
  }

  const http = yield* listen(async (req, res) => {
    const raw = await text(req).catch(() => "")
    const body = raw ? JSON.parse(raw) : undefined
    const sessionId = req.headers["mcp-session-id"] as string | undefined
    const seen = { req, res, body, method: body?.method ?? req.method, sessionId }
    state.seen.push(seen)
    if ((await state.intercept(seen)) === true) return
    const transport = sessionId === undefined ? await open() : sessions.get(sessionId)?.transport
    if (transport) await transport.handleRequest(req, res, body)
    else state.unknownSession(seen)
  })
  return Object.assign(state, http)
})
