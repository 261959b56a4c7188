import { loadMcpTools } from "@langchain/mcp-adapters"
import { Client } from "@modelcontextprotocol/client"
import type { Recipe } from "./recipe.ts"

export const connect: Recipe = async ({ session }) => {
  const client = new Client({ name: "agent", version: "1.0.0" })
  await client.connect(session.transport())
  const tools = await loadMcpTools("counter", client)

  return { call: async (name) => tools.find((tool) => tool.name === name)?.invoke({}), close: () => client.close() }
}
