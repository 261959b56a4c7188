import { AsyncLocalStorage } from "node:async_hooks"
import { McpServer, requireScopes } from "@modelcontextprotocol/server"
import { agentServer, type Connection } from "mcp-sessions/promise"
import { describe, expect, it, onTestFinished } from "vitest"
import { eventually, makeApp, serve } from "../support/app.ts"
import { INITIALIZE, Wire } from "../support/wire.ts"

const withTool = (handler: (context: any) => string) => () => {
  const server = new McpServer({ name: "s", version: "1" })
  server.registerTool("agent", {}, (context) => ({ content: [{ type: "text", text: handler(context) }] }))
  return server
}

describe.each(["legacy", "modern"] as const)("a handler (%s)", (era) => {
  it.each(["SDK server", "agent"])(
    "of an %s sees the AsyncLocalStorage that its own principal entered",
    async (form) => {
      const user = new AsyncLocalStorage<string>()
      onTestFinished(() => user.disable())
      const run = () => String(user.getStore())
      const { wire } = await serve({
        server: form === "agent" ? agentServer({ name: "agent", run }) : withTool(run),
        principal: async ({ request }) => {
          user.enterWith(request.headers.get("x-user")!)
          await new Promise(setImmediate)
          return user.getStore()
        }
      })
      const clientOf = (name: string) => {
        const own = wire.with({ "x-user": name })
        return era === "legacy" ? own.open() : own.in(era)
      }
      const clients = [await clientOf("alice"), await clientOf("bob")]
      expect(await Promise.all(clients.map(async (client) => (await client.ask("")).text))).toEqual(["alice", "bob"])
    }
  )
})

describe("a hosted server", () => {
  it("has its handler's signal aborted once a call of revision 2026-07-28 is over", async () => {
    const signals: Array<AbortSignal> = []
    const { wire } = await serve({ server: withTool(({ mcpReq }) => String(signals.push(mcpReq.signal))) })
    expect((await wire.in("modern").ask("")).text).toBe("1")
    await eventually(() => expect(signals[0]!.aborted).toBe(true))
  })

  it("sends only valid results for an agent that gives odd ones", async () => {
    const results: Array<any> = [
      { content: undefined, structuredContent: { a: 1 } },
      { structuredContent: new Date(0) },
      { content: [], resultType: "input_required", requestState: "s" }
    ]
    const { wire } = await serve({
      server: agentServer({ name: "agent", run: ({ request }) => results[Number(request)] })
    })
    const session = await wire.open()
    expect((await session.ask("0")).text).toBe('{"a":1}')
    expect((await session.ask("1")).result.structuredContent).toEqual({ result: new Date(0).toJSON() })
    expect((await session.ask("2")).result.isError).toBe(true)
  })

  it("does not run a call that its own batch cancels", async () => {
    const { wire, app } = await serve()
    const call = {
      jsonrpc: "2.0",
      id: "a",
      method: "tools/call",
      params: { name: "agent", arguments: { request: "" } }
    }
    const cancel = { jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: "a" } }
    expect([(await (await wire.open()).post([call, cancel])).messages, app.signals]).toEqual([[], []])
  })

  it.each(["legacy", "modern"] as const)("enforces a tool's scopes (%s)", async (era) => {
    const { host } = await serve({
      stateless: true,
      server: () => {
        const server = new McpServer({ name: "s", version: "1" })
        server.registerTool("agent", { scopeChallenge: requireScopes("write") }, () => ({ content: [] }))
        return server
      }
    })
    const holding = (...scopes: Array<string>) =>
      new Wire((request) => host.fetch(request, { authInfo: { token: "t", clientId: "c", scopes } })).in(era)
    const { status, headers } = await holding("read").ask("")
    expect([status, headers.get("www-authenticate")]).toEqual([403, expect.stringContaining('scope="write"')])
    expect((await holding("write").ask("")).status).toBe(200)
  })

  it("answers 500 when the factory fails, and a call whose result is not JSON with an error", async () => {
    let made = 0
    const agent = agentServer({ name: "agent", run: () => ({ content: [], _meta: { big: 1n } }) })
    const { wire, host, logs } = await serve({
      server: (connection) => (made++ < 2 ? Promise.reject(new Error("s3cret")) : agent(connection))
    })
    for (const answer of [await wire.request("initialize", INITIALIZE), await wire.in("modern").ask("a")]) {
      expect([answer.status, answer.error.message]).toEqual([500, "The server could not be started."])
    }
    expect([(await host.stats()).open, logs.length]).toEqual([0, 2])
    expect((await (await wire.open()).ask("a")).error.code).toBe(-32603)
  })

  it.each([{}, { progressToken: "p" }])("answers a modern call whose result is not JSON (%o)", async (_meta) => {
    const { wire, host } = await serve({
      server: agentServer({
        name: "agent",
        run: ({ progress }) => progress("thinking").then(() => ({ content: [], _meta: { big: 1n } }))
      })
    })
    const call = { name: "agent", arguments: { request: "" }, _meta }
    const { error } = await wire.in("modern").request("tools/call", call, { signal: AbortSignal.timeout(2000) })
    expect(error?.code).toBe(-32603)
    await eventually(async () => expect(await host.stats()).toMatchObject({ open: 0, deleted: 1 }))
  })

  it.each([
    ["legacy", false],
    ["modern", false],
    ["modern", true]
  ] as const)("answers a call whose server closes under it (%s, streaming: %s)", async (era, streaming) => {
    const { wire } = await serve({
      stateless: true,
      server: () => {
        const server = new McpServer({ name: "s", version: "1" })
        server.registerTool("agent", {}, async ({ mcpReq }) => {
          const params = { progressToken: "p", progress: 1 }
          if (streaming) await mcpReq.notify({ method: "notifications/progress", params })
          await server.close()
          return { content: [] }
        })
        return server
      }
    })
    expect((await wire.in(era).ask("")).error?.data).toEqual({ _tag: "OutcomeUnknown", reason: "closed" })
  })

  it.each(["legacy", "modern"] as const)("logs what a server's onclose throws, and goes on (%s)", async (era) => {
    const app = makeApp()
    const server = (connection: Connection) => {
      const made = app.server(connection)
      made.server.onclose = () => {
        throw new Error("bug")
      }
      return made
    }
    const { wire, logs } = await serve({ server, stateless: true }, app)
    expect((await wire.in(era).ask("a")).text).toBe("a")
    await eventually(() => expect([app.deleted, logs.length]).toEqual([app.created, 1]))
  })
})
