/** Tools that put a request of their own to the client, as revisions up to 2025-11-25 do. */
import type { ElicitRequestFormParams, McpServer, ServerContext } from "@modelcontextprotocol/server"
import { z } from "zod"
import { type AddTool, say } from "./content.ts"

type Form = ElicitRequestFormParams["requestedSchema"]

const account: Form = {
  type: "object",
  properties: {
    username: { type: "string", description: "User's response" },
    email: { type: "string", description: "User's email address" }
  },
  required: ["username", "email"]
}

const defaults: Form = {
  type: "object",
  properties: {
    name: { type: "string", default: "John Doe" },
    age: { type: "integer", default: 30 },
    score: { type: "number", default: 95.5 },
    status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
    verified: { type: "boolean", default: true }
  }
}

const options = ["option1", "option2", "option3"]
const titles = ["First", "Second", "Third"]
const titled = titles.map((title, index) => ({ const: `value${index + 1}`, title }))

const enums: Form = {
  type: "object",
  properties: {
    untitledSingle: { type: "string", enum: options },
    titledSingle: { type: "string", oneOf: titled },
    legacyEnum: { type: "string", enum: ["opt1", "opt2", "opt3"], enumNames: titles },
    untitledMulti: { type: "array", items: { type: "string", enum: options } },
    titledMulti: { type: "array", items: { anyOf: titled } }
  }
}

const elicit = async ({ mcpReq }: ServerContext, message: string, requestedSchema: Form) => {
  const { action, content } = await mcpReq.send({ method: "elicitation/create", params: { message, requestedSchema } })
  return say(`Elicitation completed: action=${action}, content=${JSON.stringify(content)}`)
}

export const addQuestions = (server: McpServer, add: AddTool): void => {
  server.registerTool(
    "test_sampling",
    { description: "Asks the client's model", inputSchema: z.object({ prompt: z.string() }) },
    async ({ prompt }, { mcpReq }) => {
      const params = { messages: [{ role: "user", content: { type: "text", text: prompt } }], maxTokens: 100 }
      const { content } = await mcpReq.send({ method: "sampling/createMessage", params })
      return say(`LLM response: ${JSON.stringify(content)}`)
    }
  )
  server.registerTool(
    "test_elicitation",
    { description: "Asks the user", inputSchema: z.object({ message: z.string() }) },
    ({ message }, context) => elicit(context, message, account)
  )
  add("test_elicitation_sep1034_defaults", (context) => elicit(context, "Check these.", defaults))
  add("test_elicitation_sep1330_enums", (context) => elicit(context, "Choose.", enums))
}
