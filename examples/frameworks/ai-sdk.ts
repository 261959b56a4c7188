import { createMCPClient } from "@ai-sdk/mcp"
import type { Recipe } from "./recipe.ts"

export const connect: Recipe = async ({ session, url }) => {
  // `maxRetries` is not needed. It is on to show that it repeats nothing.
  const client = await createMCPClient({ transport: { type: "http", url, fetch: session.fetch }, maxRetries: 2 })
  const tools = await client.tools()

  return {
    call: async (name) => tools[name]?.execute({}, { toolCallId: "call", messages: [], context: {} }),
    close: () => client.close()
  }
}
