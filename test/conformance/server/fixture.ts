/** The server that the suite's scenarios describe: an ordinary `McpServer`, whose tools hold the conversation. */
import {
  type CallToolResult,
  completable,
  McpServer,
  ResourceTemplate,
  type ServerNotifier
} from "@modelcontextprotocol/server"
import type { Connection } from "mcp-sessions/promise"
import { z } from "zod"
import { type AddTool, embedded, image, text } from "./content.ts"
import { addQuestions } from "./questions.ts"
import { addRounds, requestState } from "./rounds.ts"
import { addTools } from "./tools.ts"

const addResources = (server: McpServer): void => {
  const add = (name: string, mimeType: string, body: { text: string } | { blob: string }): void => {
    server.registerResource(name, `test://${name}`, { description: name, mimeType }, ({ href: uri }) => ({
      contents: [{ uri, mimeType, ...body }]
    }))
  }
  add("static-text", "text/plain", { text: "This is the content of the static text resource." })
  add("static-binary", image.mimeType, { blob: image.data })
  add("watched-resource", "text/plain", { text: "It never changes, so subscribers are never told anything." })
  server.server.setRequestHandler("resources/subscribe", () => ({}))
  server.server.setRequestHandler("resources/unsubscribe", () => ({}))

  const template = new ResourceTemplate("test://template/{id}/data", { list: undefined })
  server.registerResource("template", template, { description: "Data by id" }, ({ href: uri }, { id }) => {
    const text = JSON.stringify({ id, templateTest: true, data: `Data for ID: ${id}` })
    return { contents: [{ uri, mimeType: "application/json", text }] }
  })
}

const fromUser = (...parts: CallToolResult["content"]) => ({
  messages: parts.map((content) => ({ role: "user" as const, content }))
})

const addPrompts = (server: McpServer): void => {
  const arg1 = completable(z.string(), (start) => ["paris", "park", "rome"].filter((word) => word.startsWith(start)))
  server.registerPrompt("test_simple_prompt", { description: "Text" }, () =>
    fromUser(text("This is a simple prompt for testing."))
  )
  server.registerPrompt(
    "test_prompt_with_arguments",
    { description: "Text with arguments", argsSchema: z.object({ arg1, arg2: z.string() }) },
    ({ arg1, arg2 }) => fromUser(text(`Prompt with arguments: arg1='${arg1}', arg2='${arg2}'`))
  )
  server.registerPrompt(
    "test_prompt_with_embedded_resource",
    { description: "A resource", argsSchema: z.object({ resourceUri: z.string() }) },
    ({ resourceUri }) =>
      fromUser(
        embedded(resourceUri, "text/plain", "Embedded resource content for testing."),
        text("Please process the embedded resource above.")
      )
  )
  server.registerPrompt("test_prompt_with_image", { description: "An image" }, () =>
    fromUser(image, text("Please analyze the image above."))
  )
}

export const fixture = (connection: Connection, notify: ServerNotifier): McpServer => {
  const server = new McpServer(
    { name: "conformance-fixture", version: "1.0.0" },
    { capabilities: { logging: {}, resources: { subscribe: true } }, requestState }
  )
  const add: AddTool = (name, run) =>
    void server.registerTool(name, { description: name }, (context) =>
      connection.withConversation(() => run(context) as CallToolResult)
    )
  addTools(server, add, notify)
  addQuestions(server, add)
  addRounds(server, add)
  addResources(server)
  addPrompts(server)
  return server
}
