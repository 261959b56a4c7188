/** The `server.js` that a sample from the docs starts on stdio. */
import { McpServer } from "@modelcontextprotocol/server"
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio"

const server = new McpServer({ name: "search", version: "1.0.0" })
server.registerTool("search", {}, () => ({ content: [] }))
await server.connect(new StdioServerTransport())
