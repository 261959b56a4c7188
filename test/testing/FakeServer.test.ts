/** What only the fake has. `test/server/toolkit/behaviour.test.ts` holds it to the host's behaviour. No test here sleeps or yields. */
import { describe, expect, it } from "@effect/vitest"
import { Deferred, Effect, Exit, Fiber, Scope, Stream } from "effect"
import { TestClock } from "effect/testing"
import { SessionPool } from "mcp-sessions"
import { typed } from "mcp-sessions/ai"
import { FakeServer } from "mcp-sessions/testing"
import { fakeShop, makeShop, Shop } from "../server/toolkit/support.ts"
import { captureLogs, textOf } from "../support/pool.ts"

describe.each(["legacy", "modern"] as const)("a fake (%s)", (protocol) => {
  const setUp = Effect.fnUntraced(function* (options?: Partial<SessionPool.Options>) {
    const served = yield* fakeShop(protocol)
    const session = (yield* SessionPool.make({ endpoint: served.endpoint, ...options })).session()
    const runs = Effect.map(served.fake.requests, (all) => all.filter(({ ran }) => ran).length)
    return { ...served, session, runs, shop: typed(session, Shop) }
  })

  /** Waits for the stream on which the fake announces changes. */
  const STREAM = protocol === "modern" ? "subscriptions/listen" : "GET"

  it.effect("lets a test time a call out, to the millisecond", () =>
    Effect.gen(function* () {
      const { fake, shop, interrupted } = yield* setUp({ requestTimeout: "30 seconds" })
      yield* shop.price()
      const call = yield* Effect.forkChild(Effect.flip(shop.wait()))
      expect(yield* fake.nextRequest()).toMatchObject({ method: "tools/call", params: { name: "wait" }, ran: true })
      yield* TestClock.adjust(29_999)
      expect(call.pollUnsafe()).toBeUndefined()
      yield* TestClock.adjust(1)
      expect(yield* Fiber.join(call)).toMatchObject({ _tag: "OutcomeUnknown", reason: "timeout" })
      yield* Deferred.await(interrupted)
    })
  )

  it.effect("gives each unanswered request to one nextRequest, oldest first", () =>
    Effect.gen(function* () {
      const { fake, session } = yield* setUp()
      yield* session.callTool("price")
      yield* fake.failNext({ type: "hang" })
      yield* fake.failNext({ type: "hang" })
      for (const name of ["a", "b"]) yield* Effect.forkScoped(session.callTool(name))
      yield* Effect.forkChild(session.listPrompts())
      yield* fake.nextRequest("prompts/list")
      const abandoned = yield* Effect.forkChild(fake.nextRequest("resources/list"), { startImmediately: true })
      yield* Fiber.interrupt(abandoned)
      const calls = [yield* fake.nextRequest("tools/call"), yield* fake.nextRequest()]
      expect(calls).toMatchObject(["a", "b"].map((name) => ({ params: { name }, ran: false })))
      yield* Effect.forkChild(session.listResources())
      expect((yield* fake.nextRequest()).method).toBe("resources/list")
    })
  )

  it.effect("announces a changed list", () =>
    Effect.gen(function* () {
      const heard = yield* Deferred.make<string>()
      const { fake, session, shop } = yield* setUp({
        onNotification: ({ notification }) => Deferred.succeed(heard, notification.method)
      })
      yield* session.listTools()
      yield* fake.nextRequest(STREAM)
      yield* fake.removeTool("buy")
      expect(yield* Deferred.await(heard)).toBe("notifications/tools/list_changed")
      yield* fake.setTool("price", () => "7")
      const names = (yield* session.listTools()).map(({ name }) => name)
      expect([names.includes("buy"), names.filter((name) => name === "price")]).toEqual([false, ["price"]])
      expect(yield* shop.price()).toBe(7)
      expect(yield* Effect.flip(shop.buy({ item: "tea" }))).toMatchObject({ _tag: "RequestError", code: -32602 })
    })
  )

  it.effect("tells a subscriber that its resource has changed", () =>
    Effect.gen(function* () {
      const { fake, session } = yield* setUp()
      const first = yield* Effect.forkChild(Stream.runHead(session.subscribe("shop://terms")))
      yield* fake.nextRequest(protocol === "modern" ? STREAM : "resources/subscribe")
      for (const uri of ["shop://logo", "shop://terms"]) {
        yield* fake.notify({ method: "notifications/resources/updated", params: { uri } })
      }
      expect(yield* Fiber.join(first)).toMatchObject({ value: { type: "updated", uri: "shop://terms" } })
    })
  )

  it.effect("spares the handshake a fault, and counts only handlers that started", () =>
    Effect.gen(function* () {
      const { fake, session, shop, runs } = yield* setUp()
      yield* fake.failNext({ type: "status", status: 400 })
      expect((yield* Effect.flip(session.listPrompts())).message).toContain("400")
      expect((yield* fake.requests).map(({ method }) => method)).toContain("prompts/list")
      yield* fake.failNext({ type: "cut", method: "tools/call" })
      expect((yield* Effect.flip(shop.buy({ item: "tea" })))._tag).toBe("OutcomeUnknown")
      yield* Effect.flip(session.callTool("buy"))
      yield* Effect.flip(shop.refund({ amount: 20 }))
      expect(yield* runs).toBe(1)
    })
  )

  it.effect("lists a tool's own schemas and annotations, and checks its arguments", () =>
    Effect.gen(function* () {
      const definition = {
        description: "Greets.",
        inputSchema: { type: "object" as const, required: ["name"] },
        annotations: { readOnlyHint: true }
      }
      const greet = FakeServer.tool({ ...definition, run: ({ args }) => `Hello, ${args.name}` })
      const fake = yield* FakeServer.make({ protocol, tools: { greet } })
      const session = (yield* SessionPool.make({ endpoint: fake.endpoint })).session()
      expect(yield* session.listTools()).toEqual([{ name: "greet", ...definition }])
      expect(textOf(yield* session.callTool("greet", { name: "you" }))).toBe("Hello, you")
      expect((yield* Effect.flip(session.callTool("greet"))).message).toMatch(/did not run.*"name"/)
      expect((yield* fake.requests).filter(({ ran }) => ran)).toHaveLength(1)
      expect((yield* session.info).revision).toBe(protocol === "modern" ? "2026-07-28" : "2025-11-25")
    })
  )

  it.effect("lets a tool ask several questions at once", () =>
    Effect.gen(function* () {
      const where: FakeServer.Tool = ({ ask }) =>
        Effect.map(Effect.all([ask("roots/list"), ask("roots/list")], { concurrency: 2 }), JSON.stringify)
      const fake = yield* FakeServer.make({ protocol, tools: { where } })
      let count = 0
      const roots = () => ({ roots: [{ uri: `file:///${++count}` }] })
      const pool = yield* SessionPool.make({ endpoint: fake.endpoint, handlers: { roots } })
      expect(textOf(yield* pool.session().callTool("where"))).toMatch(/file:\/\/\/1.*file:\/\/\/2/)
    })
  )

  it.effect("forgets a multiTurn conversation in a restart, and closes the others when it stops", () =>
    Effect.gen(function* () {
      const scope = yield* Scope.make()
      const { fake, events, deleted } = yield* Scope.provide(fakeShop(protocol, true), scope)
      const session = (yield* SessionPool.make({ endpoint: fake.endpoint })).session()
      const { conversationId } = (yield* session.callTool("price")).structuredContent as any
      yield* fake.forgetSessions
      yield* Deferred.await(deleted)
      const call = yield* Effect.forkChild(Effect.flip(session.callTool("price", { conversationId })))
      yield* TestClock.adjust("1 second")
      expect((yield* Fiber.join(call)).message).toContain("unknown or has ended")
      yield* session.callTool("price")
      yield* Scope.close(scope, Exit.void)
      expect(events).toEqual(["create", "close", "delete", "create", "close"])
    })
  )
})

it.effect("a test sees a loss, and then a fresh conversation", () =>
  Effect.gen(function* () {
    const { fake, endpoint } = yield* fakeShop("legacy")
    const shop = typed((yield* SessionPool.make({ endpoint, onLost: "fail" })).session(), Shop)
    yield* shop.add({ item: "tea" })
    yield* fake.forgetSessions
    expect((yield* Effect.flip(shop.add({ item: "rum" })))._tag).toBe("SessionTerminated")
    expect(yield* shop.add({ item: "gin" })).toEqual(["gin"])
  })
)

it.effect("an open that fails runs no handler, and the next call tries again", () =>
  Effect.gen(function* () {
    const { layer, events } = makeShop()
    const outcomes = [Effect.fail("no"), Effect.void]
    const made = FakeServer.make({ toolkit: Shop, conversations: { open: () => outcomes.shift()! } })
    const fake = yield* made.pipe(Effect.provide(layer), Effect.provide(captureLogs().layer))
    const shop = typed((yield* SessionPool.make({ endpoint: fake.endpoint })).session(), Shop)
    expect((yield* Effect.flip(shop.buy({ item: "tea" }))).message).toContain("could not be created")
    yield* shop.buy({ item: "tea" })
    expect(events).toEqual(["buy"])
  })
)

it.effect.each([
  ["protocol", { protocol: "auto" }],
  ["toolkit", { toolkit: Shop }],
  ["tools", { tools: { a: FakeServer.tool({} as never) } }],
  [
    "tools.a.inputSchema",
    { tools: { a: FakeServer.tool({ inputSchema: { type: "object", $schema: "other" }, run: () => "" }) } }
  ],
  ["conversations.close", { conversations: { close: () => {} } }]
] as const)("a bad option is named: %j", ([option, options]) =>
  Effect.map(Effect.flip(FakeServer.make(options as never)), (error) => expect(error.option).toBe(option))
)

it.effect("an inputSchema whose fault only a call finds is logged, and the tool does not run", () =>
  Effect.gen(function* () {
    const { lines, layer } = captureLogs()
    const inputSchema = { type: "object", properties: { x: { $ref: "#/$defs/none" } } } as const
    const made = FakeServer.make({ tools: { a: FakeServer.tool({ inputSchema, run: () => "ran" }) } })
    const session = (yield* SessionPool.make({ endpoint: (yield* Effect.provide(made, layer)).endpoint })).session()
    expect((yield* Effect.flip(session.callTool("a", { x: 1 })))._tag).toBe("ToolError")
    expect(lines).toEqual(['FakeServer: the inputSchema of the tool "a" is not valid.'])
  })
)

it.effect("nextRequest gives a notification only to one who waits already, and requests has it either way", () =>
  Effect.gen(function* () {
    const fake = yield* FakeServer.make()
    const next = () => Effect.forkChild(fake.nextRequest("notifications/initialized"), { startImmediately: true })
    const [early, pool] = [yield* next(), yield* SessionPool.make({ endpoint: fake.endpoint })]
    yield* pool.session({ principal: "a" }).ping()
    yield* Fiber.join(early)
    yield* pool.session({ principal: "b" }).ping()
    const late = yield* next()
    yield* pool.session({ principal: "b" }).ping()
    expect(late.pollUnsafe()).toBeUndefined()
    expect((yield* fake.requests).filter(({ method }) => method === "notifications/initialized")).toHaveLength(2)
  })
)
