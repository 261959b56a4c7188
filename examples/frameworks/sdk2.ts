import { Client } from "@modelcontextprotocol/client"
import type { Recipe } from "./recipe.ts"

export const connect: Recipe = async ({ session }) => {
  const client = new Client({ name: "agent", version: "1.0.0" })
  await client.connect(session.transport())

  return { call: (name) => client.callTool({ name, arguments: {} }), close: () => client.close() }
}
