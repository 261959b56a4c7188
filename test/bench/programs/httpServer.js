/**
 * Streamable HTTP with sessions and GET streams, on loopback. It answers in JSON on `/json` and in events on `/sse`.
 * On `/modern` it speaks only revision 2026-07-28, in JSON.
 */
import { randomUUID } from "node:crypto"
import { once } from "node:events"
import { createServer } from "node:http"
import { answer, listing } from "./protocol.js"
import { serve } from "./serve.js"

const STREAM = { "content-type": "text/event-stream", "cache-control": "no-cache" }

const sessions = new Set()
let streams = 0
let requests = 0

const hold = (response) => {
  streams++
  response.once("close", () => streams--)
  response.writeHead(200, STREAM).flushHeaders()
}

const postModern = (response, message) => {
  response.setHeader("content-type", "application/json")
  if (message.method !== "initialize") return response.end(answer(message))
  const error = { code: -32022, message: "Unsupported protocol version", data: { supported: ["2026-07-28"] } }
  response.writeHead(400).end(JSON.stringify({ jsonrpc: "2.0", id: message.id, error }))
}

const post = (request, response, message) => {
  if (request.url === "/modern") return postModern(response, message)
  const id = request.headers["mcp-session-id"] ?? randomUUID()
  if (message.method === "initialize") sessions.add(id)
  const reply = answer(message)
  if (reply === undefined) return response.writeHead(202).end()
  response.setHeader("mcp-session-id", id)
  if (request.url === "/sse") return response.writeHead(200, STREAM).end(`event: message\ndata: ${reply}\n\n`)
  response.setHeader("content-type", "application/json").end(reply)
}

// Clients take turns, and must find their sockets open when theirs comes.
const server = createServer({ keepAliveTimeout: 60_000 }, (request, response) => {
  requests++
  const id = request.headers["mcp-session-id"]
  if (id !== undefined && !sessions.has(id)) return response.writeHead(404).end("Session not found")
  if (request.method === "GET") return hold(response)
  if (request.method === "DELETE") {
    sessions.delete(id)
    return response.end()
  }
  const chunks = []
  request.on("data", (chunk) => chunks.push(chunk))
  request.on("end", () => post(request, response, JSON.parse(Buffer.concat(chunks).toString())))
})

serve({
  listen: async (port = 0) => {
    await once(server.listen({ port, host: "127.0.0.1", backlog: 4096 }), "listening")
    return server.address().port
  },
  streams: () => streams,
  requests: () => requests,
  list: (tools) => Object.assign(listing, { tools })
})
