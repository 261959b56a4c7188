import { getAllMcpTools, MCPServerStreamableHttp, RunContext } from "@openai/agents"
import type { Recipe } from "./recipe.ts"

export const connect: Recipe = async ({ session, url }) => {
  // Without `errorFunction`, every failure tells the model to try again, even if the tool may have run.
  const server = new MCPServerStreamableHttp({ url, fetch: session.fetch, errorFunction: null })
  await server.connect()
  const tools = (await getAllMcpTools([server])).filter((tool) => tool.type === "function")

  return {
    call: async (name) => tools.find((tool) => tool.name === name)?.invoke(new RunContext(), "{}"),
    close: () => server.close()
  }
}
