import { describe, expect, it } from "@effect/vitest"
import { Deferred, Effect, Exit, Fiber, Random, Scope } from "effect"
import { SessionStore } from "mcp-sessions"
import { advance, never, settle, textOf } from "../support/pool.ts"
import { ALICE, atOnce, BOB, fakeNamed, hubOf, namesOf } from "./support/hub.ts"

describe("a logout", () => {
  it.effect.each(["close", "closeAll"] as const)("by %s leaves no try behind of a list that still waited", (logout) =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("files")
      const { hub } = yield* hubOf({ servers: { files: fake.entry } })
      yield* fake.down
      const listing = yield* Effect.forkChild(hub.tools(ALICE))
      yield* advance(1000)
      yield* atOnce(hub[logout](ALICE))
      yield* fake.up
      yield* advance(60_000)
      expect(yield* fake.states).toEqual([])
      expect((yield* Fiber.join(listing)).unavailable).toMatchObject([{ error: { _tag: "PoolClosed" } }])
    })
  )

  it.effect.each([
    ["close", ALICE],
    ["closeAll", ALICE],
    ["closeAll", undefined]
  ] as const)("by %s of %j waits for a server that a reload is draining, and does not fail", ([logout, whose]) =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("files", { slow: () => Effect.as(Effect.sleep(2000), "done") })
      const { hub } = yield* hubOf({ servers: { files: fake.entry }, retain: "1 hour" }).pipe(
        Effect.provideService(SessionStore, yield* SessionStore.makeMemory())
      )
      yield* Effect.forkChild(hub.session(ALICE).callTool("files__slow"))
      yield* advance(1000)
      yield* hub.reload({ servers: {} })
      yield* settle
      const closing = yield* Effect.forkChild(Effect.andThen(hub[logout](whose), hub.sessions))
      yield* advance(1000)
      expect(yield* atOnce(Fiber.join(closing))).toEqual([])
    })
  )

  it.effect.each(["close", "closeAll"] as const)(
    "by %s ends the tries of a user's server though the function fails",
    (logout) =>
      Effect.gen(function* () {
        const fake = yield* fakeNamed("own")
        let asks = 0
        const servers = () => (asks++ === 0 ? { own: fake.entry } : Effect.fail("down"))
        const { hub } = yield* hubOf({ servers, retry: never })
        yield* fake.down
        yield* atOnce(hub.tools(ALICE))
        yield* settle
        yield* Effect.flip(hub.reload(ALICE))
        yield* Effect.flip(hub[logout](ALICE))
        yield* fake.up
        yield* advance(60_000)
        expect(yield* fake.states).toEqual([])
      })
  )

  it.effect("of everybody drops the function's answers, and fails after shutdown", () =>
    Effect.gen(function* () {
      const [asked, scope] = [[] as Array<unknown>, yield* Scope.make()]
      const servers = ({ principal }: { principal: unknown }) => {
        asked.push(principal)
        return {}
      }
      const { hub } = yield* Scope.provide(hubOf({ servers }), scope)
      yield* Effect.all([hub.tools(ALICE), hub.closeAll(), hub.tools(ALICE)])
      expect(asked).toEqual(["alice", "alice"])
      yield* Scope.close(scope, Exit.void)
      expect((yield* Effect.flip(hub.closeAll()))._tag).toBe("PoolClosed")
    })
  )
})

describe("a reload", () => {
  it.effect("of a user takes a call that still waited for the old server to the new one, and nobody else's", () =>
    Effect.gen(function* () {
      const [old, fresh] = [yield* fakeNamed("old"), yield* fakeNamed("new")]
      yield* old.down
      const { hub } = yield* hubOf({ servers: () => ({ own: old.entry }) })
      const calls = yield* Effect.forEach([ALICE, BOB], (identity) =>
        Effect.forkChild(hub.session(identity).callTool("own__where"))
      )
      yield* advance(500)
      yield* hub.reload({ ...ALICE, servers: { own: fresh.entry } })
      yield* old.up
      yield* advance(10_000)
      expect((yield* Fiber.joinAll(calls)).map(textOf)).toEqual(["new", "old"])
      // With this seed for the pauses, an open was under way. It drains, and gets no call.
      expect([(yield* old.states).toSorted(), yield* old.count("tools/call")]).toEqual([["deleted", "open"], 1])
    }).pipe(Random.withSeed(2))
  )

  it.effect("of a user lets a call that is running finish, and does not send it again", () =>
    Effect.gen(function* () {
      const slow = { slow: () => Effect.as(Effect.sleep(2000), "done") }
      const [old, fresh] = [yield* fakeNamed("old", slow), yield* fakeNamed("new", slow)]
      const { hub } = yield* hubOf({ servers: () => ({ own: old.entry }) })
      const call = yield* Effect.forkChild(hub.session(ALICE).callTool("own__slow"))
      yield* advance(1000)
      yield* hub.reload({ ...ALICE, servers: { own: fresh.entry } })
      yield* advance(1000)
      expect([textOf(yield* Fiber.join(call)), yield* fresh.requests]).toEqual(["done", []])
    })
  )

  it.effect("that is undone at once does not fail a call that waited", () =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("files")
      yield* fake.failNext({ type: "hang", method: "initialize" })
      const servers = { files: fake.entry }
      const { hub } = yield* hubOf({ servers, drainTimeout: 1000 })
      const call = yield* Effect.forkChild(hub.session(ALICE).callTool("files__where"))
      yield* settle
      yield* Effect.andThen(hub.reload({ servers: {} }), hub.reload({ servers }))
      yield* advance(5000)
      expect(textOf(yield* Fiber.join(call))).toBe("files")
    })
  )

  it.effect("that leaves a user no entries wins over an earlier one that is still being permitted", () =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("own")
      const permitted = yield* Deferred.make<boolean>()
      const { hub } = yield* hubOf({ servers: {}, permit: () => Deferred.await(permitted) })
      yield* Effect.forkChild(hub.reload({ ...ALICE, servers: { own: fake.entry } }))
      yield* settle
      const call = yield* Effect.forkChild(Effect.flip(hub.session(ALICE).callTool("own__where")))
      yield* settle
      yield* hub.reload({ ...ALICE, servers: {} })
      yield* Deferred.succeed(permitted, true)
      expect((yield* Fiber.join(call))._tag).toBe("RequestError")
      expect(yield* fake.requests).toEqual([])
    })
  )

  it.effect("that fails leaves a user's entries as they were, where no function can give them again", () =>
    Effect.gen(function* () {
      const { entry } = yield* fakeNamed("own")
      const { hub } = yield* hubOf({ servers: {}, permit: ({ name }) => name === "own" || Effect.never })
      yield* hub.reload({ ...ALICE, servers: { own: entry } })
      const reloading = yield* Effect.forkChild(Effect.flip(hub.reload({ ...ALICE, servers: { other: entry } })))
      yield* advance(60_000)
      expect((yield* Fiber.join(reloading))._tag).toBe("HookError")
      expect(namesOf((yield* hub.tools(ALICE)).tools)).toEqual(["own__where"])
    })
  )
})

describe("a list", () => {
  it.effect("still waits for other users if a server hangs for two conversations of one", () =>
    Effect.gen(function* () {
      const fake = yield* fakeNamed("files")
      const { hub } = yield* hubOf({ servers: { files: fake.entry } })
      for (const conversation of "ab") {
        yield* fake.failNext({ type: "hang", method: "initialize" })
        yield* Effect.forkChild(hub.tools({ ...ALICE, conversation }))
        yield* advance(5000)
      }
      yield* fake.failNext({ type: "delay", method: "initialize", duration: 1000 })
      const listing = yield* Effect.forkChild(hub.tools(BOB))
      yield* advance(1000)
      expect((yield* Fiber.join(listing)).unavailable).toEqual([])
    })
  )

  it.effect("with a meta that is not JSON is refused as a pool refuses it, kept or not", () =>
    Effect.gen(function* () {
      const { hub } = yield* hubOf({ servers: { files: (yield* fakeNamed("files")).entry } })
      for (const _ of "ab") {
        expect((yield* Effect.flip(hub.session().listTools({ meta: { id: 1n } })))._tag).toBe("RequestError")
        yield* hub.tools()
      }
    })
  )
})
