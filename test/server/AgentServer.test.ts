import { agentServer } from "mcp-sessions/promise"
import { describe, expect, it } from "vitest"
import { byHeader, makeApp, serve } from "./support/app.ts"

const eras = ["legacy", "modern"] as const

describe("AgentServer", () => {
  it.each(eras)("carries a multiTurn conversation across stateless calls, for its owner only (%s)", async (era) => {
    const app = makeApp()
    const { wire, host } = await serve({ server: app.multiTurn, stateless: true, principal: byHeader }, app)
    const [alice, bob] = [wire.in(era).with({ "x-user": "alice" }), wire.in(era).with({ "x-user": "bob" })]
    const { result } = await alice.ask("a")
    const { conversationId } = result.structuredContent
    expect(result.content[1].text).toContain(conversationId)
    expect(result.structuredContent).toEqual({ result: "a", conversationId })
    const foreign = await bob.ask("x", { conversationId })
    expect(foreign.result.isError).toBe(true)
    expect(foreign.result).toEqual((await bob.ask("x", { conversationId: crypto.randomUUID() })).result)
    expect((await alice.ask("b", { conversationId })).text).toBe("a,b")
    expect([app.created.length, app.deleted.length]).toEqual([1, 0])
    await host.shutdown()
    expect(app.deleted).toEqual([conversationId])
  })

  it("does not take a session id for a conversation id", async () => {
    const app = makeApp()
    const { wire } = await serve({ server: app.multiTurn, anonymous: true }, app)
    const session = await wire.open()
    expect((await session.ask("a", { conversationId: session.sessionId })).result.isError).toBe(true)
    const { conversationId } = (await session.ask("a")).result.structuredContent
    expect((await wire.with({ "mcp-session-id": conversationId }).ask("a")).status).toBe(404)
  })

  it("runs turns in order, even behind a cancelled one, and skips one cancelled while it waits", async () => {
    const { wire, app } = await serve()
    const session = await wire.open()
    const first = session.ask("wait", {}, { id: "first" })
    await app.isWaiting
    const rest = ["b", "skipped", "c"].map((request) => session.ask(request, {}, { id: request }))
    await session.request("ping")
    await session.cancel("first")
    await session.cancel("skipped")
    expect((await first).messages).toEqual([])
    expect(app.signals).toHaveLength(1)
    app.release()
    expect((await Promise.all(rest)).map(({ text }) => text)).toEqual(["wait,b", undefined, "wait,b,c"])
  })

  it.each(eras)("reports progress, and passes on results and errors (%s)", async (era) => {
    const server = agentServer({
      name: "agent",
      run: async ({ request, progress }) => {
        await progress("thinking")
        await progress({ progress: 5, total: 10 })
        if (request === "fail") throw new Error("no model")
        return { content: [], structuredContent: { answer: 42 } }
      }
    })
    const wire = (await serve({ server, stateless: true })).wire.in(era)
    const call = { name: "agent", arguments: { request: "" }, _meta: { progressToken: "p" } }
    const { messages, result } = await wire.request("tools/call", call)
    expect(messages.slice(0, 2).map(({ params }) => params)).toMatchObject([
      { progressToken: "p", progress: 1, message: "thinking" },
      { progressToken: "p", progress: 5, total: 10 }
    ])
    expect(result.structuredContent).toEqual({ answer: 42 })
    expect((await wire.ask("fail")).result).toMatchObject({ isError: true, content: [{ text: "no model" }] })
    expect((await wire.ask(7 as never)).result.isError).toBe(true)
  })

  it("does not pass off any object as an empty result", async () => {
    const { wire, logs } = await serve({ server: agentServer({ name: "agent", run: () => ({ text: "hi" }) as any }) })
    expect([(await wire.in("modern").ask("a")).result.isError, logs.length]).toEqual([true, 1])
  })

  it("refuses anonymous multiTurn even when its factory is wrapped", async () => {
    const app = makeApp()
    const { wire } = await serve({ server: (connection) => app.multiTurn(connection) }, app)
    expect((await wire.in("modern").ask("a")).result.isError).toBe(true)
    expect(app.created).toEqual([])
  })
})
