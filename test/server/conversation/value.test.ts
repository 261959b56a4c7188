import { setTimeout as sleep } from "node:timers/promises"
import { it } from "@effect/vitest"
import { McpServer } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import { agentServer, type Connection, type Conversation, createSessionHost } from "mcp-sessions/promise"
import { AgentServer, type SessionHost } from "mcp-sessions/server"
import { describe, expect } from "vitest"
import { describeStores } from "../../support/stores.ts"
import { eventually, gate, serve, settle } from "../support/app.ts"
import { cluster, pass } from "../support/cluster.ts"

const { promise } = Effect

/** Writes down what happens to its values, which are numbered. The request "wait" runs until `release`, deaf to aborts. */
const makeStory = () => {
  const story: Array<string> = []
  const [waiting, released] = [gate(), gate()]
  let opened = 0
  const run = async ({ request, conversation }: { request: string; conversation: Conversation }): Promise<string> => {
    if (request === "wait") {
      waiting.open()
      await released.opened
    }
    story.push(`use ${conversation.value}`)
    return String(conversation.value)
  }
  const open = async (): Promise<number> => {
    story.push(`open ${++opened}`)
    return opened
  }
  const close = async ({ value }: { value: unknown }): Promise<void> => {
    await new Promise(setImmediate)
    story.push(`close ${value}`)
  }
  const conversations = { open, close, delete: (): void => void story.push("delete") }
  const options = { server: agentServer({ name: "agent", run }), conversations }
  return { story, run, conversations, options, isWaiting: waiting.opened, release: released.open }
}

describe("conversations.open", () => {
  it("runs once, on first use, and its value is closed before delete", async () => {
    const { story, options, conversations } = makeStory()
    const given: Array<unknown> = []
    const { wire, host } = await serve({
      ...options,
      principal: () => "alice",
      conversations: {
        ...conversations,
        create: () => ({ folder: "a" }),
        open: (conversation) => given.push(conversation) && conversations.open(),
        close: (conversation) => given.push(conversation) && conversations.close(conversation)
      }
    })
    const session = await wire.open()
    await session.request("tools/list")
    expect(story).toEqual([])
    await Promise.all([session.ask("a"), session.ask("b")])
    await session.close()
    await host.drain()
    expect(story).toEqual(["open 1", "use 1", "use 1", "close 1", "delete"])
    const conversation = { id: expect.any(String), principal: "alice", data: { folder: "a" } }
    expect(given).toEqual([conversation, { ...conversation, value: 1 }])
  })

  it("is shared by handlers that run at once", async () => {
    const { story, conversations } = makeStory()
    const server = (connection: Connection): McpServer => {
      const made = new McpServer({ name: "shared", version: "1.0.0" })
      made.registerTool("agent", {}, async () => {
        const values = await Promise.all([1, 2, 3].map(() => connection.withConversation(({ value }) => value)))
        return { content: [{ type: "text", text: values.join() }] }
      })
      return made
    }
    const { wire, host } = await serve({ server, conversations })
    expect((await wire.in("modern").ask("")).text).toBe("1,1,1")
    await host.drain()
    expect(story).toEqual(["open 1", "close 1", "delete"])
  })

  it("lasts across the stateless calls of a multiTurn conversation", async () => {
    const { story, run, conversations } = makeStory()
    const server = agentServer({ name: "agent", run, multiTurn: true })
    const { wire, host } = await serve({ server, conversations, anonymous: true })
    const { conversationId } = (await wire.in("modern").ask("a")).result.structuredContent
    await wire.in("modern").ask("b", { conversationId })
    await host.shutdown()
    expect(story).toEqual(["open 1", "use 1", "use 1", "close 1", "delete"])
  })

  it("runs no handler if it fails, tells the client no reason, and is tried again", async () => {
    const { story, options, conversations } = makeStory()
    let tries = 0
    const open = () => (++tries === 1 ? Promise.reject(new Error("a secret path")) : conversations.open())
    const { wire, host, logs } = await serve({ ...options, conversations: { ...conversations, open } })
    const session = await wire.open()
    const { result, text } = await session.ask("a")
    expect([result.isError, text, story]).toEqual([true, "The conversation could not be opened.", []])
    expect(logs).toEqual(["Error: host: conversations.open failed."])
    await session.ask("b")
    await host.shutdown()
    expect(story).toEqual(["open 1", "use 1", "close 1", "delete"])
  })

  it("is not closed under a handler that ignores the end of its session", async () => {
    const { story, options, isWaiting, release } = makeStory()
    const session = await (await serve(options)).wire.open()
    const answer = session.ask("wait")
    await isWaiting
    await Promise.all([session.close(), answer, Effect.runPromise(settle)])
    expect(story).toEqual(["open 1"])
    release()
    await eventually(() => expect(story).toEqual(["open 1", "use 1", "close 1", "delete"]))
  })

  it("is closed after a handler that outlasts the host", async () => {
    const { story, options, isWaiting, release } = makeStory()
    const { wire, host } = await serve({ ...options, drainTimeout: 10 })
    const answer = wire.in("modern").ask("wait")
    await isWaiting
    await Promise.all([host.shutdown(), answer])
    await Effect.runPromise(settle)
    expect(story).toEqual(["open 1"])
    release()
    await eventually(() => expect(story).toEqual(["open 1", "use 1", "close 1"]))
  })

  it("is closed if it arrives after its session has ended", async () => {
    const { story, options, conversations } = makeStory()
    const [began, launched] = [gate(), gate()]
    const open = async (): Promise<number> => {
      began.open()
      await launched.opened
      return conversations.open()
    }
    const { wire, host } = await serve({ ...options, conversations: { ...conversations, open } })
    const session = await wire.open()
    const answer = session.ask("a")
    await began.opened
    await Promise.all([session.close(), answer, Effect.runPromise(settle)])
    expect(story).toEqual([])
    launched.open()
    await host.drain()
    expect(story).toEqual(["open 1", "close 1", "delete"])
  })

  it("goes on when its first caller cancels, for the next", async () => {
    const { story, options, conversations } = makeStory()
    const [began, launched] = [gate(), gate()]
    const open = async (): Promise<number> => {
      began.open()
      return Promise.all([conversations.open(), launched.opened]).then(([value]) => value)
    }
    const session = await (await serve({ ...options, conversations: { ...conversations, open } })).wire.open()
    const first = session.ask("a", {}, { id: "first" })
    await began.opened
    await Promise.all([session.cancel("first"), first])
    launched.open()
    await session.ask("b")
    expect(story).toEqual(["open 1", "use 1"])
  })

  it.for([
    ["fails", () => Promise.reject(new Error("stuck")), "Error: host: the value of a conversation failed to close."],
    ["hangs", () => new Promise(() => {}), "Warn: host: the value of a conversation did not close within 50 ms."]
  ] as const)("a close that %s stops neither delete nor shutdown", async ([, close, line]) => {
    const { story, options, conversations } = makeStory()
    const reaper = { timeout: 50 }
    const { wire, host, logs } = await serve({ ...options, reaper, conversations: { ...conversations, close } })
    await wire.in("modern").ask("a")
    await host.shutdown()
    expect([story, logs]).toEqual([["open 1", "use 1", "delete"], [line]])
  })

  it.for([
    ["conversations.open", { open: 1 }],
    ["conversations.open", { close: () => {} }],
    ["conversations.close", { open: () => {}, close: "no" }],
    ["conversations.dispose", { dispose: () => {} }]
  ] as const)("refuses a bad %s", async ([option, conversations]) => {
    const made = createSessionHost({ ...makeStory().options, conversations: conversations as never })
    await expect(made).rejects.toMatchObject({ _tag: "InvalidConfig", option })
  })
})

/** Replicas on `TestClock`, whose values take `closeTime` milliseconds to close. */
const scoped = Effect.fnUntraced(function* (options: Partial<SessionHost.Options> = {}, closeTime = 0) {
  const story: Array<string> = []
  const note = (line: string): Effect.Effect<void> => Effect.sync(() => void story.push(line))
  let opened = 0
  const acquire = Effect.suspend(() => Effect.as(note(`open ${++opened}`), opened))
  const resource = Effect.acquireRelease(acquire, (value) =>
    closeTime > 0 ? Effect.delay(note(`close ${value}`), closeTime) : note(`close ${value}`)
  )
  const server = AgentServer.make({ name: "agent", run: ({ conversation }) => String(conversation.value) })
  const conversations = { open: () => resource, delete: () => note("delete") }
  return { ...(yield* cluster({ server, conversations, ...options })), story, resource, conversations }
})

describe("a scoped value", () => {
  it.effect("is closed within holdTimeToLive when another replica ends its conversation", () =>
    Effect.gen(function* () {
      const { a, b, story } = yield* scoped()
      const session = yield* promise(() => a.wire.open())
      yield* promise(() => session.ask("a"))
      yield* pass(20)
      yield* promise(() => session.via(b.wire).close())
      yield* pass(15)
      expect(story.toSorted()).toEqual(["close 1", "delete", "open 1"])
    })
  )

  it.effect("is opened anew after an open that cannot be interrupted has hung, and the late one is closed", () =>
    Effect.gen(function* () {
      const { replica, story, resource, conversations } = yield* scoped()
      const late = gate()
      let opens = 0
      const open = () =>
        opens++ > 0
          ? resource
          : Effect.uninterruptible(
              Effect.andThen(
                promise(() => late.opened),
                resource
              )
            )
      const { wire } = yield* replica({
        conversations: { ...conversations, open },
        reaper: { holdTimeToLive: "1 hour" }
      })
      const session = yield* promise(() => wire.open())
      const first = session.ask("a")
      yield* pass(301)
      expect((yield* promise(() => first)).text).toContain("could not be opened")
      expect((yield* promise(() => session.ask("b"))).text).toBe("1")
      late.open()
      yield* pass(1)
      expect(story).toEqual(["open 1", "open 2", "close 2"])
    })
  )

  it.effect("keeps no conversation alive", () =>
    Effect.gen(function* () {
      const { a, story } = yield* scoped({ idleTimeToLive: "20 seconds" }, 3000)
      const session = yield* promise(() => a.wire.open())
      yield* promise(() => session.ask("a"))
      yield* pass(45)
      expect(story.toSorted()).toEqual(["close 1", "delete", "open 1"])
    })
  )

  it.effect("stays open while the store is away", () =>
    Effect.gen(function* () {
      const { a, story } = yield* scoped()
      const session = yield* promise(() => a.wire.open())
      yield* promise(() => session.ask("a"))
      a.link.state = "down"
      yield* pass(20)
      a.link.state = "up"
      yield* pass(5)
      expect([(yield* promise(() => session.ask("b"))).text, story]).toEqual(["1", ["open 1"]])
    })
  )

  it.effect("is closed when its session gives way, before its place or its conversation is used again", () =>
    Effect.gen(function* () {
      const { a, b, story } = yield* scoped({ capacity: 1, drainTimeout: 5000 }, 2000)
      const [first, second] = [yield* promise(() => b.wire.open()), yield* promise(() => a.wire.open())]
      yield* promise(() => second.ask("a"))
      const answer = first.via(a.wire).ask("b")
      yield* pass(3)
      expect([(yield* promise(() => answer)).text, story]).toEqual(["2", ["open 1", "close 1", "open 2"]])
      yield* Effect.all([a.stop, pass(3)], { concurrency: 2 })
    })
  )

  it.effect("is not opened again until a slow close has ended", () =>
    Effect.gen(function* () {
      const { a, story } = yield* scoped({ capacity: 1 }, 2000)
      const session = yield* promise(() => a.wire.open())
      yield* promise(() => session.ask("a"))
      yield* promise(() => a.wire.open())
      const answer = session.ask("b")
      yield* pass(3)
      expect([(yield* promise(() => answer)).text, story]).toEqual(["2", ["open 1", "close 1", "open 2"]])
    })
  )

  it.effect.each([
    ["fails", Effect.fail("no display")],
    ["still runs when its session ends", Effect.never]
  ] as const)("releases what an open had acquired, if it %s", ([, rest]) =>
    Effect.gen(function* () {
      const { replica, story, resource, conversations } = yield* scoped()
      const open = () => Effect.andThen(resource, rest)
      const { wire, host } = yield* replica({ conversations: { ...conversations, open } })
      const session = yield* promise(() => wire.open())
      const answer = session.ask("a")
      yield* settle
      yield* promise(() => Promise.all([session.close(), answer]))
      yield* Effect.andThen(settle, host.drain)
      expect(story).toEqual(["open 1", "close 1", "delete"])
    })
  )
})

describeStores("the values of two replicas", (store) => {
  it("are all closed once, whichever replica ends or deletes their conversation", async () => {
    const reaper = { holdTimeToLive: 1500, sweepInterval: 50 }
    const deleted: Array<string> = []
    const replica = async () => {
      const live = new Set<string>()
      const faults: Array<string> = []
      const conversations = {
        open: ({ id }: Conversation) => live.add(id) && id,
        close: async ({ id }: Conversation) => {
          await sleep(20)
          if (!live.delete(id)) faults.push("closed twice")
        },
        delete: ({ id }: Conversation) => (live.has(id) ? faults.push("deleted while open") : deleted.push(id))
      }
      const server = agentServer({ name: "agent", run: ({ conversation }) => String(conversation.value) })
      const options = { store: store.url, namespace: "values", idleTimeToLive: "1 hour", reaper } as const
      return { live, faults, ...(await serve({ server, conversations, ...options })) }
    }
    const [a, b] = [await replica(), await replica()]
    const sessions = await Promise.all(Array.from({ length: 6 }, () => a.wire.open()))
    const ids = await Promise.all(sessions.map(async (session) => (await session.ask("a")).text))
    for (const session of sessions.slice(0, 2)) await session.via(b.wire).ask("b")
    expect([a.live.size, b.live.size]).toEqual([6, 2])
    await Promise.all(sessions.map((session, at) => session.via(at % 2 ? a.wire : b.wire).close()))
    await eventually(() => expect([a.live.size, b.live.size, deleted.toSorted()]).toEqual([0, 0, ids.toSorted()]))
    expect([a.faults, b.faults]).toEqual([[], []])
  })
})
