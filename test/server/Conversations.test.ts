import { it } from "@effect/vitest"
import { McpServer } from "@modelcontextprotocol/server"
import { Effect, Exit, Schema } from "effect"
import * as Promises from "mcp-sessions/promise"
import { AgentServer, type Connection, Conversations, SessionHost } from "mcp-sessions/server"
import { describe, expect } from "vitest"
import { serve } from "./support/app.ts"
import { cluster } from "./support/cluster.ts"

const { promise } = Effect

const Booking = Schema.Struct({ day: Schema.Date, seats: Schema.BigInt })
const booking = { day: new Date(0), seats: 2n }

/** Callbacks that write down the `data` they are given. */
const makeBookings = (created: unknown = booking) => {
  const given: Array<[string, unknown]> = []
  const Bookings = Conversations.make({
    data: Booking,
    create: () => Effect.succeed(created as typeof booking),
    open: ({ data }) => Effect.sync(() => given.push(["open", data]) && data.seats + 1n),
    delete: ({ data }) => Effect.sync(() => given.push(["delete", data]))
  })
  const describe = Effect.map(Bookings.current, ({ data, value }) => `${data.day.getTime()} ${value}`)
  return { given, Bookings, describe, server: AgentServer.make({ name: "agent", run: () => describe }) }
}

describe("Conversations.make", () => {
  it.effect("stores data as JSON, and decodes it for open, current and delete on any replica", () =>
    Effect.gen(function* () {
      const { given, Bookings, server } = makeBookings()
      const { a, b, records } = yield* cluster({ server, conversations: Bookings })
      const session = yield* promise(() => a.wire.open())
      expect((yield* promise(() => session.ask("a"))).text).toBe("0 3")
      expect((yield* records())[0]!.value).toContain('"data":{"day":"1970-01-01T00:00:00.000Z","seats":"2"}')
      expect((yield* promise(() => session.via(b.wire).ask("b"))).text).toBe("0 3")
      yield* promise(() => session.via(b.wire).close())
      yield* b.host.drain
      expect(given).toEqual(["open", "open", "delete"].map((name) => [name, booking]))
    })
  )

  it.effect("gives each handler its own conversation as current, in withConversation and in child fibers too", () =>
    Effect.gen(function* () {
      const Ids = Conversations.make({ open: ({ id }) => Effect.succeed(id) })
      const server = (connection: Connection): McpServer => {
        const made = new McpServer({ name: "ids", version: "1.0.0" })
        made.registerTool("agent", {}, async () => {
          const [id, [, current]] = await connection.withConversation(({ id }) =>
            Effect.all([Effect.succeed(id), Effect.all([Effect.yieldNow, Ids.current], { concurrency: 2 })])
          )
          return { content: [], structuredContent: { id, current } }
        })
        return made
      }
      const { a } = yield* cluster({ server, conversations: Ids })
      const answers = yield* promise(() => Promise.all([1, 2].map(() => a.wire.in("modern").ask(""))))
      for (const { id, current } of answers.map(({ result }) => result.structuredContent)) {
        expect(current).toEqual({ id, value: id })
      }
    })
  )

  it.effect("fails a create whose result does not fit, and gives delete no data", () =>
    Effect.gen(function* () {
      const { given, Bookings, server } = makeBookings({ day: "soon" })
      const { a } = yield* cluster({ server, conversations: Bookings })
      expect((yield* promise(() => a.wire.in("modern").ask("a"))).text).toBe("The conversation could not be created.")
      yield* a.host.drain
      expect(given).toEqual([["delete", undefined]])
    })
  )

  it.effect("runs no handler on data that no longer fits, and still deletes it", () =>
    Effect.gen(function* () {
      const { given, Bookings, server } = makeBookings()
      const { a, replica, logs } = yield* cluster({ conversations: { create: () => Effect.succeed({ old: true }) } })
      const upgraded = yield* replica({ server, conversations: Bookings })
      const session = yield* promise(() => a.wire.open())
      yield* promise(() => session.ask("a"))
      expect((yield* promise(() => session.via(upgraded.wire).ask("b"))).text).toMatch("could not be opened")
      yield* promise(() => session.via(upgraded.wire).close())
      yield* upgraded.host.drain
      expect(given).toEqual([["delete", undefined]])
      expect(logs.at(-1)).toMatch("does not fit its schema")
    })
  )

  it.effect("has no current outside a handler, or in a host that was not given it", () =>
    Effect.gen(function* () {
      const { describe, server } = makeBookings()
      expect(Exit.hasDies(yield* Effect.exit(describe))).toBe(true)
      const create = () => Effect.succeed({ day: new Date(0), seats: "2" })
      const { a } = yield* cluster({ server, conversations: { create } })
      expect((yield* promise(() => a.wire.in("modern").ask("a"))).text).toBe("The agent failed unexpectedly.")
    })
  )

  it.effect.each([
    ["conversations.data", Conversations.make({ data: {} } as never)],
    ["conversations.open", Conversations.make({ data: Booking, open: 1 } as never)],
    ["conversations.close", Conversations.make({ data: Booking, close: () => {} } as never)],
    ["conversations.data", { data: Booking } as Conversations]
  ] as const)("leaves a bad %s for the host to refuse", ([option, conversations]) =>
    Effect.gen(function* () {
      const error = yield* Effect.flip(SessionHost.make({ server: makeBookings().server, conversations }))
      expect(error).toMatchObject({ _tag: "InvalidConfig", option })
    })
  )

  it("has a Promise form", async () => {
    const given: Array<unknown> = []
    const bookings = Promises.Conversations.make({
      data: Booking,
      create: async () => booking,
      open: async ({ data }) => data.seats + 1n,
      close: ({ data, value }) => given.push([data, value]),
      delete: ({ data, signal }) => given.push([data, signal.aborted])
    })
    const server = Promises.agentServer({
      name: "agent",
      run: ({ conversation }) => {
        const { data, value } = bookings.current(conversation)
        return `${data.day.getTime()} ${value}`
      }
    })
    const { wire, host } = await serve({ server, conversations: bookings })
    expect((await wire.in("modern").ask("a")).text).toBe("0 3")
    await host.drain()
    expect(given).toEqual([
      [booking, 3n],
      [booking, false]
    ])
  })
})
