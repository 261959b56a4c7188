/** One of the servers that are compared, alone in a process. Each has one tool, which echoes. */
import { randomUUID } from "node:crypto"
import { once } from "node:events"
import { createServer } from "node:http"
import { z } from "zod"
import { serve } from "../programs/serve.js"

const info = { name: "bench", version: "1.0.0" }
const inputSchema = z.object({ request: z.string() })

const echoServer = (McpServer, around = (run) => run()) => {
  const server = new McpServer(info)
  server.registerTool("echo", { inputSchema }, ({ request }) =>
    around(() => ({ content: [{ type: "text", text: request }] }))
  )
  return server
}

/** The URL of a store, for a host. */
const [store] = process.argv.slice(2)
let host

const hosted = async (server) => {
  const { createSessionHost } = await import("mcp-sessions/promise")
  const live = new Set()
  const conversations = { create: ({ id }) => void live.add(id), delete: ({ id }) => live.delete(id) }
  host = await createSessionHost({ server, conversations, ...(store && { store, namespace: randomUUID() }) })
  return (await host.listen({ port: 0 })).url
}

/** The transport of a session, or else of a new one. */
const sessionsOf = (McpServer, Transport, enableJsonResponse) => {
  const sessions = new Map()
  const open = async () => {
    const id = randomUUID()
    const transport = new Transport({ sessionIdGenerator: () => id, enableJsonResponse })
    sessions.set(id, transport)
    await echoServer(McpServer).connect(transport)
    return transport
  }
  return (id) => sessions.get(id) ?? open()
}

const listen = async (listener) => {
  // Servers take turns, and must have kept their sockets open when theirs comes.
  const server = createServer({ keepAliveTimeout: 65_000 }, listener).listen(0, "127.0.0.1")
  await once(server, "listening")
  return `http://127.0.0.1:${server.address().port}/mcp`
}

/** Its transport takes web requests. The adapter is allowed its own lighter `Request` and `Response`. */
const sdk2 = async (json) => {
  const { getRequestListener } = await import("@hono/node-server")
  const { McpServer, WebStandardStreamableHTTPServerTransport } = await import("@modelcontextprotocol/server")
  const find = sessionsOf(McpServer, WebStandardStreamableHTTPServerTransport, json)
  return listen(
    getRequestListener(async (request) => (await find(request.headers.get("mcp-session-id"))).handleRequest(request))
  )
}

/** What any server must do: read the request, and write its result. It checks nothing and keeps no session. */
const floor = (request, response) => {
  let body = ""
  request.on("data", (chunk) => {
    body += chunk
  })
  request.on("end", () => {
    const { id, params } = JSON.parse(body)
    const result = { content: [{ type: "text", text: params?.arguments?.request }] }
    response.setHeader("content-type", "application/json").setHeader("mcp-session-id", "none")
    response.end(JSON.stringify({ jsonrpc: "2.0", id, result }))
  })
}

const servers = {
  floor: () => listen(floor),
  host: async () => {
    const { McpServer } = await import("@modelcontextprotocol/server")
    return hosted((connection) => echoServer(McpServer, connection.withConversation))
  },
  agent: async () => {
    const { agentServer } = await import("mcp-sessions/promise")
    return hosted(agentServer({ name: "echo", run: ({ request }) => request }))
  },
  sdk2: () => sdk2(false),
  sdk2Json: () => sdk2(true),
  sdk2Modern: async () => {
    const { getRequestListener } = await import("@hono/node-server")
    const { createMcpHandler, McpServer } = await import("@modelcontextprotocol/server")
    const handler = createMcpHandler(() => echoServer(McpServer))
    return listen(getRequestListener((request) => handler.fetch(request)))
  },
  sdk1Json: async () => {
    const { McpServer } = await import("@modelcontextprotocol/sdk/server/mcp.js")
    const { StreamableHTTPServerTransport } = await import("@modelcontextprotocol/sdk/server/streamableHttp.js")
    const find = sessionsOf(McpServer, StreamableHTTPServerTransport, true)
    return listen(async (request, response) =>
      (await find(request.headers["mcp-session-id"])).handleRequest(request, response)
    )
  }
}

serve({
  listen: (name) => servers[name](),

  /** Microseconds so far, once every conversation that has ended is deleted. */
  cpu: async () => {
    await host?.drain()
    const { user, system } = process.cpuUsage()
    return user + system
  }
})
