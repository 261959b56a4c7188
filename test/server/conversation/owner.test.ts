import { McpServer } from "@modelcontextprotocol/server"
import { agentServer, type Connection } from "mcp-sessions/promise"
import { describe, expect, it, vi } from "vitest"
import { byHeader, eventually, gate, makeApp, serve } from "../support/app.ts"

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
