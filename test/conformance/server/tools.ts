/** Tools that ask the client nothing. */
import { setTimeout as sleep } from "node:timers/promises"
import { fromJsonSchema, type McpServer, type ServerContext, type ServerNotifier } from "@modelcontextprotocol/server"
import { type AddTool, audio, embedded, image, say, text } from "./content.ts"

const PAUSE = 50
const string = { type: "string" } as const

/** Uses the keywords that must reach the client unchanged. */
const contact = fromJsonSchema({
  $schema: "https://json-schema.org/draft/2020-12/schema",
  type: "object",
  $defs: { address: { $anchor: "addressDef", type: "object", properties: { street: string, city: string } } },
  properties: {
    name: string,
    address: { $ref: "#/$defs/address" },
    contactMethod: { type: "string", enum: ["phone", "email"] },
    phone: string,
    email: string
  },
  allOf: [{ anyOf: [{ required: ["phone"] }, { required: ["email"] }] }],
  if: { properties: { contactMethod: { const: "phone" } }, required: ["contactMethod"] },
  // biome-ignore lint/suspicious/noThenProperty: a keyword of JSON Schema
  then: { required: ["phone"] },
  else: { required: ["email"] },
  additionalProperties: false
})

const mirrored = fromJsonSchema<{ region: string }>({
  type: "object",
  properties: { region: { type: "string", "x-mcp-header": "Region" } as typeof string },
  required: ["region"]
})

const log = async ({ mcpReq }: ServerContext) => {
  for (const line of ["Tool execution started", "Tool processing data", "Tool execution completed"]) {
    await mcpReq.log("info", line)
    await sleep(PAUSE)
  }
  return say("Logged.")
}

const report = async ({ mcpReq }: ServerContext) => {
  const progressToken = mcpReq._meta?.progressToken
  for (const progress of [0, 50, 100]) {
    if (progressToken !== undefined) {
      await mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress, total: 100 } })
    }
    await sleep(PAUSE)
  }
  return say("Reported.")
}

const reconnect = async ({ http }: ServerContext) => {
  http?.closeSSE?.()
  await sleep(PAUSE)
  return say("Resumed.")
}

export const addTools = (server: McpServer, add: AddTool, notify: ServerNotifier): void => {
  add("test_simple_text", () => say("This is a simple text response for testing."))
  add("test_image_content", () => ({ content: [image] }))
  add("test_audio_content", () => ({ content: [audio] }))
  add("test_embedded_resource", () => ({
    content: [embedded("test://embedded-resource", "text/plain", "This is an embedded resource content.")]
  }))
  add("test_multiple_content_types", () => ({
    content: [
      text("Multiple content types test:"),
      image,
      embedded("test://mixed-content-resource", "application/json", JSON.stringify({ test: "data", value: 123 }))
    ]
  }))
  add("test_reconnection", reconnect)
  add("test_error_handling", () => {
    throw new Error("This tool intentionally returns an error for testing")
  })
  add("test_tool_with_logging", log)
  add("test_logging_tool", log)
  add("test_tool_with_progress", report)
  add("test_trigger_tool_change", () => {
    notify.toolsChanged()
    return say("Announced.")
  })
  add("test_trigger_prompt_change", () => {
    notify.promptsChanged()
    return say("Announced.")
  })
  server.registerTool(
    "json_schema_2020_12_tool",
    { description: "Tool with JSON Schema 2020-12 features", inputSchema: contact },
    (input) => say(JSON.stringify(input))
  )
  server.registerTool(
    "test_header_parameter",
    { description: "Its argument is also sent as a header", inputSchema: mirrored },
    ({ region }) => say(region)
  )
}
