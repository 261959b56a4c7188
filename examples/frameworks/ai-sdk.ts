import { createMCPClient } from "@ai-sdk/mcp"
import type { Recipe } from "./recipe.ts"

export const connect: Recipe = async ({ session, url }) => {
  const client = await createMCPClient({
    transport: { type: "http", url, fetch: session.fetch },
    // Not needed. It is on to show that it repeats nothing.
    maxRetries: 2
  })
  const tools = await client.tools()

  return {
    call: async (name) => tools[name]?.execute({}, { toolCallId: "call", messages: [], context: {} }),
    close: () => client.close()
  }
}
