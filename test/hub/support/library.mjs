// A server with a little of everything. Run as a program, it serves stdio, once the file that its argument names exists.
import { existsSync } from "node:fs"
import { setTimeout as sleep } from "node:timers/promises"
import { fileURLToPath } from "node:url"
import { completable, McpServer, ResourceTemplate } from "@modelcontextprotocol/server"
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio"
import { z } from "zod"

export const library = () => {
  const server = new McpServer({ name: "library", version: "1" }, { capabilities: { resources: { subscribe: true } } })
  const link = { type: "resource_link", uri: "book://1", name: "One" }
  const embedded = { type: "resource", resource: { uri: "book://2", text: "Two" } }
  server.registerTool("find", { _meta: { ui: { resourceUri: "ui://shelf/view" } } }, () => ({
    content: [link, embedded]
  }))
  server.registerTool("pid", {}, () => ({ content: [{ type: "text", text: String(process.pid) }] }))
  server.registerTool("touch", {}, async () => {
    await server.server.sendResourceUpdated({ uri: "book://1" })
    return { content: [] }
  })
  const read = (uri) => ({ contents: [{ uri: uri.href, text: `Text of ${uri.href}` }] })
  const books = new ResourceTemplate("book://{id}", { list: undefined, complete: { id: () => ["1", "2"] } })
  server.registerResource("books", books, {}, read)
  server.registerResource("view", "ui://shelf/view", {}, read)
  const argsSchema = z.object({ topic: completable(z.string(), () => ["birds"]) })
  server.registerPrompt("suggest.book", { argsSchema }, () => ({ messages: [{ role: "user", content: link }] }))
  for (const method of ["resources/subscribe", "resources/unsubscribe"])
    server.server.setRequestHandler(method, () => ({}))
  return server
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  for (let waited = 0; process.argv[2] && !existsSync(process.argv[2]) && waited < 60_000; waited += 20) await sleep(20)
  await library().connect(new StdioServerTransport())
}
