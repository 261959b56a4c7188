/** Real SDK servers of both eras, with a tool for each thing that has to cross the relay. */
import { randomUUID } from "node:crypto"
import { getRequestListener } from "@hono/node-server"
import {
  acceptedContent,
  createMcpHandler,
  inputRequired,
  McpServer,
  ProtocolError,
  WebStandardStreamableHTTPServerTransport
} from "@modelcontextprotocol/server"
import { Effect, Exit, Scope } from "effect"
import { onTestFinished } from "vitest"
import { z } from "zod"
import { listen } from "../../support/httpServer.ts"

const say = (value: unknown) => ({ content: [{ type: "text" as const, text: String(value) }] })
const text = z.object({ text: z.string() })

/** Acquires a resource until the test ends. */
export const forTest = <A>(effect: Effect.Effect<A, unknown, Scope.Scope>) => {
  const scope = Scope.makeUnsafe()
  onTestFinished(() => Effect.runPromise(Scope.close(scope, Exit.void)))
  return Effect.runPromise(Scope.provide(effect, scope))
}

export const startServer = async (era: "legacy" | "modern" = "legacy") => {
  const sessions = new Map<string, { transport: WebStandardStreamableHTTPServerTransport; server: McpServer }>()
  const state = {
    sessions,
    seen: [] as Array<{ method: string; params: any; headers: Headers }>,
    sent: (method: string) => state.seen.filter((each) => each.method === method),
    waiting: new Map<string, () => void>(),
    cancelled: [] as Array<string>,
    divert: (_method: string): Response | undefined => undefined,
    announce: () => {
      if (era === "modern") modern.notify.toolsChanged()
      for (const { server } of sessions.values()) server.sendToolListChanged()
    }
  }

  const factory = () => {
    let count = 0
    const server = new McpServer(
      { name: era, version: "1.0.0" },
      { instructions: "Be kind", capabilities: { logging: {} } }
    )
    server.registerTool("echo", { inputSchema: text }, ({ text }) => say(text))
    server.registerTool("count", {}, () => say(++count))
    server.registerTool("fail", {}, () => ({ ...say("No luck"), isError: true }))
    server.registerTool("primes", { outputSchema: z.array(z.number()) }, () => ({
      content: [],
      structuredContent: [2, 3]
    }))
    server.registerTool("change", {}, () => {
      state.announce()
      return say("changed")
    })
    server.registerTool("wait", { inputSchema: text }, ({ text }, { mcpReq }) => {
      mcpReq.signal.addEventListener("abort", () => state.waiting.delete(text) && state.cancelled.push(text))
      return new Promise((resolve) => state.waiting.set(text, () => state.waiting.delete(text) && resolve(say(text))))
    })
    server.registerTool("steps", { inputSchema: text }, async ({ text }, { mcpReq }) => {
      for (const progress of [1, 2, 3]) {
        const params = { progressToken: mcpReq._meta!.progressToken!, progress, message: text }
        await mcpReq.notify({ method: "notifications/progress", params })
      }
      return say(text)
    })
    server.registerTool("greet", { inputSchema: text }, ({ text }, { mcpReq }) => {
      if (mcpReq.inputResponses) return say(`Hello, ${acceptedContent(mcpReq.inputResponses, "who")?.name}`)
      const requestedSchema = { type: "object", properties: { name: { type: "string" } } } as const
      return inputRequired({ inputRequests: { who: inputRequired.elicit({ message: text, requestedSchema }) } })
    })
    server.registerTool("consult", {}, ({ mcpReq }) => {
      const { poem, roots } = (mcpReq.inputResponses ?? {}) as any
      if (poem) return say(`${poem.content.text} in ${roots.roots[0].uri}`)
      const inputRequests = {
        poem: inputRequired.createMessage({ messages: [], maxTokens: 10 }),
        roots: inputRequired.listRoots()
      }
      return inputRequired({ inputRequests })
    })
    server.registerResource("secret", "test://secret", {}, () => {
      throw new ProtocolError(4711, "Database connection closed", { table: "secrets" })
    })
    return server
  }

  const modern = createMcpHandler(factory, { legacy: "reject" })
  onTestFinished(() => modern.close())

  const legacy = async (request: Request) => {
    const id = request.headers.get("mcp-session-id")
    if (id) return sessions.get(id)?.transport.handleRequest(request) ?? new Response("Gone", { status: 404 })
    const server = factory()
    const transport = new WebStandardStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, { transport, server }),
      onsessionclosed: (id) => void sessions.delete(id)
    })
    await server.connect(transport)
    return transport.handleRequest(request)
  }

  const serve = async (request: Request) => {
    const body: any = request.method === "POST" ? await request.clone().json() : undefined
    const method = body?.method ?? request.method
    state.seen.push({ method, params: body?.params, headers: request.headers })
    return state.divert(method) ?? (era === "modern" ? modern.fetch(request) : legacy(request))
  }
  const { url } = await forTest(listen(getRequestListener(serve, { overrideGlobalObjects: false })))
  return Object.assign(state, { url })
}
