/** The real clients of SDK 1.x and 2.x, over `fetch` and over `transport()`, behind one face. */
import { Client as Client2, StreamableHTTPClientTransport as Http2 } from "@modelcontextprotocol/client"
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js"
import { StreamableHTTPClientTransport as Http1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import {
  CreateMessageRequestSchema,
  ElicitRequestSchema,
  ListRootsRequestSchema
} from "@modelcontextprotocol/sdk/types.js"
import type { Session } from "mcp-sessions/promise"

export const NOWHERE = new URL("http://pooled.invalid/mcp")

export const kinds = [
  { sdk: 1, over: "fetch" },
  { sdk: 1, over: "transport" },
  { sdk: 2, over: "fetch" },
  { sdk: 2, over: "transport" }
] as const

const questions = {
  elicitation: [ElicitRequestSchema, "elicitation/create"],
  sampling: [CreateMessageRequestSchema, "sampling/createMessage"],
  roots: [ListRootsRequestSchema, "roots/list"]
}

type Handlers = Partial<Record<keyof typeof questions, (params: any, signal: AbortSignal) => unknown>>

export const connect = async (
  { sdk, over }: (typeof kinds)[number],
  session: Pick<Session, "fetch" | "transport">,
  handlers: Handlers = {},
  declared: object = {}
) => {
  const info = { name: "framework", version: "1.0.0" }
  const capabilities = { ...Object.fromEntries(Object.keys(handlers).map((name) => [name, {}])), ...declared }
  const client: any =
    sdk === 1
      ? new Client1(info, { capabilities })
      : new Client2(info, { capabilities, versionNegotiation: { mode: "auto" } })
  for (const [name, handler] of Object.entries(handlers)) {
    client.setRequestHandler(questions[name][sdk - 1], ({ params }, extra) =>
      handler(params, (extra.mcpReq ?? extra).signal)
    )
  }
  const heard: Array<string> = []
  const errors: Array<Error> = []
  client.fallbackNotificationHandler = async ({ method }) => void heard.push(method)
  client.onerror = (error) => errors.push(error)
  const transport: any =
    over === "fetch" ? new (sdk === 1 ? Http1 : Http2)(NOWHERE, { fetch: session.fetch }) : session.transport()
  await client.connect(transport)

  const call = (name: string, text?: string, options?: object) => {
    const params = { name, arguments: text === undefined ? {} : { text } }
    return sdk === 1 ? client.callTool(params, undefined, options) : client.callTool(params, options)
  }
  return {
    client,
    heard,
    errors,
    call,
    text: async (...args: Parameters<typeof call>): Promise<string> => (await call(...args)).content[0].text,
    close: async () => {
      await transport.terminateSession?.()
      await client.close()
    }
  }
}
