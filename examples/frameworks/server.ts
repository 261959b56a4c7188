/** An MCP server with state in each session, as a process of its own. It tells its parent the port. */
import { randomUUID } from "node:crypto"
import { createServer } from "node:http"
import type { AddressInfo, Socket } from "node:net"
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js"
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js"
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js"

const sessions = new Map<unknown, StreamableHTTPServerTransport>()
/** The socket of the latest POST. */
let caller: Socket | undefined

const say = (value: number) => ({ content: [{ type: "text" as const, text: `value=${value}` }] })

const open = async (): Promise<StreamableHTTPServerTransport> => {
  let count = 0
  const server = new McpServer({ name: "counter", version: "1.0.0" })
  server.registerTool("count", { description: "Counts, in this session" }, () => say(++count))
  server.registerTool("sessions", { description: "Tells how many sessions there have been" }, () => say(sessions.size))
  // The hint invites a framework to repeat the call.
  server.registerTool(
    "cut",
    { description: "Counts, and drops the reply", annotations: { idempotentHint: true } },
    () => {
      caller?.destroy()
      return say(++count)
    }
  )
  const transport: StreamableHTTPServerTransport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => void sessions.set(id, transport)
  })
  await server.connect(transport as Transport)
  return transport
}

const http = createServer(async (request, response) => {
  if (request.method === "POST") caller = request.socket
  const id = request.headers["mcp-session-id"]
  const transport = id === undefined ? await open() : sessions.get(id)
  if (transport) await transport.handleRequest(request, response)
  else response.writeHead(404).end("Session not found")
})

http.listen(Number(process.argv[2]), "127.0.0.1", () => process.send?.((http.address() as AddressInfo).port))
process.on("disconnect", () => process.exit())
