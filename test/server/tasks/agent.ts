import { agentServer, type SessionHost } from "mcp-sessions/promise"
import { onTestFinished } from "vitest"
import { gate, serve } from "../support/app.ts"

/** A listening host whose agent runs as a task. It waits for `release` on "wait", asks on "ask", and otherwise echoes. */
export const startTaskAgent = async (options: Partial<SessionHost.Options> = {}) => {
  const runs: Array<AbortSignal> = []
  const requests: Array<string> = []
  const released = gate()
  const server = agentServer({
    name: "agent",
    task: { timeToLive: "1 minute" },
    run: async ({ request, elicit, signal }) => {
      runs.push(signal)
      requests.push(request)
      if (request === "wait") await released.opened
      if (request !== "ask") return request
      const requestedSchema = { type: "object", properties: { name: { type: "string" } } } as const
      return `Hello, ${(await elicit({ message: "Who?", requestedSchema })).content?.name}`
    }
  })
  const { host } = await serve({ server, ...options })
  onTestFinished(() => released.open())
  return { host, url: (await host.listen({ port: 0 })).url, runs, requests, release: released.open }
}
