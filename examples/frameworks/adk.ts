import { Context, createSession, InvocationContext, LlmAgent, MCPToolset, PluginManager } from "@google/adk"
import type { Recipe } from "./recipe.ts"

export const connect: Recipe = async ({ session, url }) => {
  const transportOptions = { fetch: session.fetch }
  const toolset = new MCPToolset({ type: "StreamableHTTPConnectionParams", url, transportOptions })
  const tools = await toolset.getTools()

  const invocationContext = new InvocationContext({
    invocationId: "turn",
    agent: new LlmAgent({ name: "agent", tools: [toolset] }),
    session: createSession({ id: "chat", appName: "example" }),
    pluginManager: new PluginManager()
  })
  const toolContext = new Context({ invocationContext })
  return {
    call: async (name) => tools.find((tool) => tool.name === name)?.runAsync({ args: {}, toolContext }),
    close: () => toolset.close()
  }
}
