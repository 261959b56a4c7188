import { assert, it } from "@effect/vitest"
import { Effect, Option } from "effect"
import { TestClock } from "effect/testing"
import fc from "fast-check"
import { SessionStore } from "mcp-sessions"
import { ids, inSpace } from "./support/contract.ts"

it.effect("the memory store refuses records beyond its capacity, until one is removed", () =>
  Effect.gen(function* () {
    const { store, create, list } = inSpace(yield* SessionStore.makeMemory({ capacity: 1 }))
    const first = yield* create("a", 0)
    assert.deepInclude(yield* Effect.flip(create("b")), { _tag: "StoreError", reason: "limit" })
    yield* store.remove(first)
    yield* create("b")
    assert.deepStrictEqual(yield* list(), ["b"])
  })
)

it.effect("the memory store follows TestClock to the millisecond", () =>
  Effect.gen(function* () {
    const { create, claim } = inSpace(yield* SessionStore.makeMemory())
    yield* create("a", 1000)
    yield* TestClock.adjust(999)
    assert.deepStrictEqual(yield* claim(), [])
    yield* TestClock.adjust(1)
    assert.deepStrictEqual(ids(yield* claim()), ["a"])
  })
)

it("the memory store claims in order of deadline after any run of changes", () => {
  const change = fc.tuple(
    fc.constantFrom("write", "write", "extend", "remove"),
    fc.nat(30),
    fc.integer({ min: -50, max: 10 })
  )
  const check = Effect.fnUntraced(function* (changes: ReadonlyArray<readonly [string, number, number]>) {
    const { store, space, create, read, claim } = inSpace(yield* SessionStore.makeMemory())
    const deadlines = new Map<string, number>()
    for (const [action, number, timeToLive] of changes) {
      const id = `${number}`
      const record = yield* read(id)
      const input = record && { space, ...record, timeToLive }
      if (!input) {
        yield* create(id, timeToLive)
        deadlines.set(id, timeToLive)
      } else if (action === "write") {
        assert.isTrue(Option.isSome(yield* store.write(input)))
        deadlines.set(id, timeToLive)
      } else if (action === "extend") {
        yield* store.extend(input)
        deadlines.set(id, Math.max(deadlines.get(id)!, timeToLive))
      } else {
        yield* store.remove(input)
        deadlines.delete(id)
      }
    }
    const claimed = (yield* claim()).map(({ id }) => deadlines.get(id))
    assert.deepStrictEqual(
      claimed,
      [...deadlines.values()].filter((at) => at <= 0).sort((a, b) => a - b)
    )
  }, Effect.provide(TestClock.layer()))
  const property = fc.asyncProperty(fc.array(change, { maxLength: 100, size: "max" }), (run) =>
    Effect.runPromise(check(run))
  )
  return fc.assert(property, { seed: 1 })
})
