import { McpServer } from "@modelcontextprotocol/server"
import { serveStdio } from "@modelcontextprotocol/server/stdio"

const factory = () => {
  const server = new McpServer({ name: "modern", version: "1.0.0" })
  server.registerTool("pid", {}, () => ({ content: [{ type: "text", text: String(process.pid) }] }))
  return server
}
serveStdio(factory, { legacy: "reject" })
