import { AsyncLocalStorage } from "node:async_hooks"
import { setFlagsFromString } from "node:v8"
import { runInNewContext } from "node:vm"
import { McpServer } from "@modelcontextprotocol/server"
import { agentServer, type Connection } from "mcp-sessions/promise"
import { describe, expect, it, vi } from "vitest"
import { byHeader, eventually, gate, makeApp, serve } from "./support/app.ts"
import { Wire } from "./support/wire.ts"

const eras = ["legacy", "modern"] as const

const toolServer = (handler: (connection: Connection) => Promise<string>) => (connection: Connection) => {
  const server = new McpServer({ name: "test", version: "1.0.0" })
  server.registerTool("agent", {}, async () => ({ content: [{ type: "text", text: await handler(connection) }] }))
  return server
}

describe("a conversation", () => {
  it("lasts as long as its session: ten short connections leave none", async () => {
    const { wire, app, host } = await serve()
    for (let n = 0; n < 10; n++) {
      const session = await wire.open()
      await session.ask("a")
      expect((await session.ask("b")).text).toBe("a,b")
      expect((await session.close()).status).toBe(200)
      expect((await session.ask("c")).status).toBe(404)
    }
    await host.drain()
    expect(app.histories.size).toBe(0)
    expect(await host.stats()).toMatchObject({ open: 0, opened: 10, closed: 10, created: 10, deleted: 10, backlog: 0 })
  })

  it.each(eras)("lasts as long as its request: 300 stateless calls leave none (%s)", async (era) => {
    const { wire, app } = await serve({ stateless: true })
    const answers = await Promise.all(Array.from({ length: 300 }, () => wire.in(era).ask("a")))
    expect(new Set(answers.map(({ text }) => text))).toEqual(new Set(["a"]))
    await eventually(() => expect(app.deleted).toHaveLength(300))
    expect(new Set(app.created).size).toBe(300)
    expect(app.histories.size).toBe(0)
  })

  it("is not created by a handshake, listing or discovery", async () => {
    const { wire, app } = await serve()
    expect((await (await wire.open()).request("tools/list")).result.tools).toHaveLength(1)
    expect((await wire.in("modern").request("server/discover")).result.supportedVersions).toContain("2026-07-28")
    expect((await wire.in("modern").request("tools/list")).result.tools).toHaveLength(1)
    expect(app.created).toEqual([])
  })

  it("is created once however many calls meet, and carries its data to handlers and to delete", async () => {
    const seen: Array<unknown> = []
    const { wire, host } = await serve({
      principal: byHeader,
      server: toolServer((connection) => connection.withConversation(({ data }) => JSON.stringify(data))),
      conversations: {
        create: async ({ principal }) => ({ folder: `/${principal}/${seen.push("create")}` }),
        delete: ({ principal, data }) => seen.push({ principal, data })
      }
    })
    const session = await wire.with({ "x-user": "alice" }).open()
    const answers = await Promise.all(Array.from({ length: 20 }, () => session.ask("")))
    expect(new Set(answers.map(({ text }) => text))).toEqual(new Set(['{"folder":"/alice/1"}']))
    await session.close()
    await host.drain()
    expect(seen).toEqual(["create", { principal: "alice", data: { folder: "/alice/1" } }])
  })

  it.each([
    [1, new Map([["a", 1]])],
    [1, { folder: "x", close: () => {} }],
    [0, { folder: "x", made: new Date(), pages: [{ url: undefined }] }]
  ])("gives %i warning for data that JSON would hollow out, and none otherwise (case %#)", async (warnings, data) => {
    const server = agentServer({ name: "agent", run: () => "ok" })
    const { wire, logs } = await serve({ server, conversations: { create: () => data } })
    expect([(await wire.in("modern").ask("a")).text, (await wire.in("modern").ask("a")).text]).toEqual(["ok", "ok"])
    expect(logs).toEqual(Array(warnings).fill(expect.stringContaining("live object")))
  })

  it("names an orphan that cannot be deleted to a Promise logger", async () => {
    const entries: Array<any> = []
    const conversations = { delete: vi.fn().mockRejectedValue(new Error("locked")) }
    const server = agentServer({ name: "agent", run: () => "ok" })
    const { wire, host } = await serve({ server, conversations, logger: (entry) => entries.push(entry) })
    await wire.in("modern").ask("a")
    await eventually(() =>
      expect(entries[0]).toMatchObject({ annotations: { record: expect.any(String) }, cause: { message: "locked" } })
    )
    conversations.delete.mockResolvedValue(undefined)
    await host.drain()
  })

  it("is the same for every use within one request", async () => {
    const id = (connection: Connection) => connection.withConversation(({ id }) => id)
    const { wire, app } = await serve({ server: toolServer(async (c) => `${await id(c)} ${await id(c)}`) })
    expect((await wire.in("modern").ask("")).text).toBe(`${app.created[0]} ${app.created[0]}`)
  })

  it.each([
    ["throws", () => Promise.reject(new Error("password=hunter2"))],
    ["returns too much", () => "x".repeat(70_000)]
  ])("is deleted if create %s, and the next call gets a new id", async (_, fault) => {
    const app = makeApp()
    const create = (conversation: { id: string }) => {
      app.conversations.create(conversation)
      return app.created.length === 1 ? fault() : undefined
    }
    const { wire, host, logs } = await serve({ conversations: { ...app.conversations, create } }, app)
    const session = await wire.open()
    expect((await session.ask("a")).result).toMatchObject({
      isError: true,
      content: [{ text: "The conversation could not be created." }]
    })
    expect((await session.ask("b")).text).toBe("b")
    await host.drain()
    expect(new Set(app.created).size).toBe(2)
    expect(app.deleted).toEqual([app.created[0]])
    expect(logs.join()).toMatch(/create failed/)
  })

  it("is not deleted until create has settled, and then with its data", async () => {
    const [creating, created, order] = [gate(), gate<string>(), [] as Array<unknown>]
    const create = () => {
      creating.open()
      return created.opened
    }
    const { wire, host, app } = await serve({ conversations: { create, delete: ({ data }) => order.push(data) } })
    const session = await wire.open()
    const call = session.ask("a")
    await creating.opened
    await session.close()
    await call
    await host.drain()
    expect(order).toEqual([])
    created.open("folder")
    await eventually(() => expect(order).toEqual(["folder"]))
    expect(app.signals).toEqual([])
  })

  it("outlasts DELETE until its handler has settled, and the caller gets an answer at once", async () => {
    const { wire, app, host } = await serve()
    const session = await wire.open()
    const call = session.ask("wait")
    await app.isWaiting
    await session.close()
    expect((await call).error.data).toEqual({ _tag: "OutcomeUnknown", reason: "closed" })
    await host.drain()
    expect([app.signals[0]!.aborted, app.histories.size]).toEqual([true, 1])
    app.release()
    await eventually(() => expect(app.histories.size).toBe(0))
  })

  it.each(eras)("outlasts a cancelled request until its handler has settled (%s)", async (era) => {
    const { app, host, wire } = await serve({ stateless: true })
    const abort = new AbortController()
    const call = wire.in(era).ask("wait", {}, { signal: abort.signal })
    await app.isWaiting
    abort.abort()
    await call
    await eventually(() => expect(app.signals[0]!.aborted).toBe(true))
    await host.drain()
    expect(app.histories.size).toBe(1)
    app.release()
    await eventually(() => expect(app.histories.size).toBe(0))
  })

  it("is neither deleted nor tracked with deleteOrphans off", async () => {
    const { wire, app, host } = await serve({ deleteOrphans: false, reaper: { maxBacklog: 1 } })
    const session = await wire.open()
    await session.ask("a")
    await session.close()
    for (let n = 0; n < 5; n++) expect((await wire.in("modern").ask("a")).text).toBe("a")
    await host.shutdown()
    expect([app.histories.size, app.deleted.length]).toEqual([6, 0])
  })

  it.each(eras)("is refused with 503 while the backlog is full, and those that exist go on (%s)", async (era) => {
    const [app, back] = [makeApp(), gate()]
    const conversations = { ...app.conversations, delete: () => back.opened }
    const { wire, host } = await serve({ conversations, reaper: { maxBacklog: 2 } }, app)
    const old = await wire.open()
    await old.ask("a")
    for (let n = 0; n < 2; n++) await wire.in("modern").ask("a")
    const newcomer = era === "legacy" ? await wire.open() : wire.in(era)
    const refused = await newcomer.ask("a")
    expect([refused.status, refused.headers.get("retry-after")]).toEqual([503, "1"])
    expect((await old.ask("b")).text).toBe("a,b")
    back.open()
    await host.drain()
    expect((await newcomer.ask("a")).text).toBe("a")
  })
})

describe("the reaper", () => {
  it("keeps no request or connection alive, and sees nothing of the caller", async () => {
    setFlagsFromString("--expose-gc")
    const [app, back, caller] = [makeApp(), gate(), new AsyncLocalStorage<string>()]
    const [refs, seen] = [[] as Array<WeakRef<object>>, [] as Array<unknown>]
    const { host } = await serve({
      server: (connection) => {
        refs.push(new WeakRef(connection))
        return app.server(connection)
      },
      conversations: { ...app.conversations, delete: () => seen.push(caller.getStore()) && back.opened }
    })
    const wire = new Wire((request) => {
      refs.push(new WeakRef(request))
      return caller.run("alice", host.fetch, request)
    })
    const session = await wire.open()
    await session.ask("a")
    await session.close()
    await wire.in("modern").ask("a")
    app.signals.length = 0
    await eventually(async () => {
      await new Promise(setImmediate)
      runInNewContext("gc")()
      expect(refs.filter((ref) => ref.deref())).toEqual([])
    })
    expect([(await host.stats()).backlog, seen]).toEqual([2, [undefined, undefined]])
    back.open()
  })
})

describe("shutdown", () => {
  it("lets calls finish, refuses new ones, and deletes every conversation", async () => {
    const { wire, app, host, logs } = await serve({ drainTimeout: "1 minute" })
    const [idle, busy] = [await wire.open(), await wire.open()]
    await idle.ask("a")
    const call = busy.ask("wait")
    await app.isWaiting
    const stopped = host.shutdown()
    await eventually(async () => expect((await wire.in("modern").ask("a")).status).toBe(503))
    app.release()
    expect((await call).text).toBe("wait")
    await stopped
    expect([app.histories.size, logs]).toEqual([0, []])
    expect((await idle.ask("a")).status).toBe(503)
  })

  it("still takes the cancellation of a running call, from its owner only", async () => {
    const { wire, app, host } = await serve({ drainTimeout: "1 minute", principal: byHeader })
    const session = await wire.with({ "x-user": "alice" }).open()
    const call = session.ask("wait", {}, { id: "running" })
    await app.isWaiting
    const stopped = host.shutdown()
    await eventually(async () => expect((await session.request("ping")).status).toBe(503))
    expect((await session.with({ "x-user": "bob" }).cancel("running")).status).toBe(503)
    expect((await session.cancel("running")).status).toBe(202)
    await eventually(() => expect(app.signals[0]!.aborted).toBe(true))
    app.release()
    await Promise.all([call, stopped])
    expect(app.histories.size).toBe(0)
  })

  it.each(eras)("answers a call that will not finish, and logs what is left (%s)", async (era) => {
    const { wire, app, host, logs } = await serve({ drainTimeout: 20 })
    const call = (era === "legacy" ? await wire.open() : wire.in(era)).ask("wait")
    await app.isWaiting
    await host.shutdown()
    expect((await call).error.data.reason).toBe("shutdown")
    expect([app.signals[0]!.aborted, app.deleted]).toEqual([true, []])
    expect(logs).toEqual([expect.stringMatching(/^Warn: .* 1 still in use/)])
    await host.drain({ signal: AbortSignal.timeout(5000) })
  })
})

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
