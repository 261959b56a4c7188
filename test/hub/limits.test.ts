import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { advance, settle, times } from "../support/pool.ts"
import { ALICE, atOnce, BOB, fakeNamed, hubOf } from "./support/hub.ts"

const threeServers = Effect.fnUntraced(function* (options: object, pool = {}) {
  const fake = yield* fakeNamed("any", { slow: () => Effect.as(Effect.sleep(1000), "") })
  const { hub } = yield* hubOf({ servers: { a: { ...fake.entry, pool }, b: fake.entry, c: fake.entry }, ...options })
  const held = Effect.map(hub.sessions, (all) => all.map(({ server, principal }) => `${server} ${principal}`).sort())
  return { fake, hub, held }
})

describe("a hub's limits", () => {
  it.effect("evict the longest idle session of any server at capacity", () =>
    Effect.gen(function* () {
      const { hub, held } = yield* threeServers({ capacity: 2 })
      for (const server of "abac") yield* hub.server(server, ALICE).ping()
      expect(yield* held).toEqual(["a alice", "c alice"])
    })
  )

  it.effect("count a principal's sessions across servers", () =>
    Effect.gen(function* () {
      const { hub, held } = yield* threeServers({ perPrincipal: { sessions: 2 } })
      yield* hub.server("a", BOB).ping()
      expect((yield* hub.tools(ALICE)).tools).toHaveLength(6)
      expect((yield* held).filter((each) => each.endsWith("alice"))).toHaveLength(2)
      expect(yield* held).toContain("a bob")
    })
  )

  it.effect("count a principal's calls across servers", () =>
    Effect.gen(function* () {
      const { fake, hub } = yield* threeServers({ perPrincipal: { concurrency: 2 } })
      for (const server of "abc") yield* Effect.forkChild(hub.session(ALICE).callTool(`${server}__slow`))
      yield* atOnce(hub.session(BOB).callTool("a__where"))
      yield* advance(999)
      expect(yield* fake.count("tools/call")).toBe(3)
      yield* advance(1)
      expect(yield* fake.count("tools/call")).toBe(4)
      yield* advance(1000)
    })
  )

  it.effect("let those who wait for one server's own capacity take nothing from the others", () =>
    Effect.gen(function* () {
      const { hub, held } = yield* threeServers({ capacity: 2, acquireTimeout: 500 }, { capacity: 1 })
      const calls = yield* Effect.forkChild(
        times(5, (n) => Effect.result(hub.server("a", { principal: `u${n}` }).callTool("slow")))
      )
      yield* settle
      yield* atOnce(hub.server("b", BOB).ping())
      yield* advance(1000)
      const messages = (yield* Fiber.join(calls)).flatMap((result) =>
        result._tag === "Failure" ? result.failure.message : []
      )
      expect(messages).toEqual(Array(4).fill(expect.stringContaining("raise its entry's pool.capacity")))
      yield* hub.server("a", ALICE).ping()
      expect(yield* held).toEqual(["a alice", "b bob"])
    })
  )

  it.effect("free a server's own place when its caller gives up waiting for the hub's", () =>
    Effect.gen(function* () {
      const { hub } = yield* threeServers({ capacity: 1, acquireTimeout: 500 }, { capacity: 2 })
      const { hub: wider } = yield* threeServers({ capacity: 2, acquireTimeout: 500 }, { capacity: 1 })
      for (const each of [hub, wider]) {
        for (const server of each === hub ? "b" : "bc") yield* Effect.forkChild(each.server(server).callTool("slow"))
        yield* settle
        const refused = yield* Effect.forkChild(Effect.flip(each.server("a", ALICE).ping()))
        yield* advance(1000)
        expect((yield* Fiber.join(refused)).message).toContain("raise capacity")
        yield* atOnce(each.server("a", BOB).ping())
      }
    })
  )

  it.effect("do not let a server that hangs take another's permits", () =>
    Effect.gen(function* () {
      const { hub } = yield* threeServers({ maxConcurrency: 1 })
      for (const _ of "ab") yield* Effect.forkChild(hub.server("a", ALICE).callTool("slow"))
      yield* settle
      yield* atOnce(hub.server("b", ALICE).ping())
      expect(yield* hub.stats).toMatchObject({ waiting: 1 })
      yield* advance(2000)
    })
  )
})
