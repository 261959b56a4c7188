import { MCPClient } from "@mastra/mcp"
import type { Recipe } from "./recipe.ts"

export const connect: Recipe = async ({ session, url }) => {
  // Mastra takes two clients with one URL for the same client, unless their ids differ.
  const id = crypto.randomUUID()
  const client = new MCPClient({ id, servers: { counter: { url: new URL(url), fetch: session.fetch } } })
  const tools = await client.listTools()

  return { call: async (name) => tools[`counter_${name}`]?.execute?.({}, {}), close: () => client.disconnect() }
}
