import { assert, describe, it } from "@effect/vitest"
import { Deferred, Effect, Fiber } from "effect"
import fc from "fast-check"
import { OpenPermits } from "../../../src/core/internal/limits/openPermits.ts"
import { Permits, type Waiter } from "../../../src/core/internal/limits/permits.ts"
import { settle } from "../../support/pool.ts"

describe("Permits", () => {
  it("keep both limits, leave no permit unused, and serve each principal in order, whatever comes and goes", () => {
    const step = fc.oneof(fc.constantFrom("a", "b", "c", undefined), fc.nat())
    const holds = (capacity: number, limit: number, steps: Array<string | undefined | number>): void => {
      const permits = new Permits(capacity, limit)
      const callers: Array<Pick<Waiter, "principal" | "granted"> & { leave: () => void }> = []
      for (const each of steps) {
        if (typeof each === "number") callers.splice(each % callers.length, 1)[0]?.leave()
        else if (permits.tryTake(each))
          callers.push({ principal: each, granted: true, leave: () => permits.release(each) })
        else {
          const waiter = permits.enqueue(each)
          callers.push(Object.assign(waiter, { leave: () => permits.leave(waiter) }))
        }
        const taken = callers.filter(({ granted }) => granted).length
        assert.isAtMost(taken, capacity)
        for (const principal of ["a", "b", "c", undefined]) {
          const own = callers.filter((caller) => caller.principal === principal).map(({ granted }) => granted)
          const held = own.filter(Boolean).length
          const most = principal === undefined ? Infinity : limit
          assert.isAtMost(held, most)
          assert.notInclude(own.slice(0, held), false)
          if (held < own.length) assert.isTrue(taken === capacity || held === most)
        }
      }
    }
    const steps = fc.array(step, { maxLength: 60, size: "max" })
    fc.assert(fc.property(fc.integer({ min: 1, max: 5 }), fc.constantFrom(1, 2, Infinity), steps, holds))
  })
})

describe("OpenPermits", () => {
  it.effect("keep a permit for a principal's first open, and are given back by opens that are interrupted", () =>
    Effect.gen(function* () {
      const opens = new OpenPermits(3)
      const running: Array<string> = []
      const done = yield* Deferred.make<void>()
      const open = (principal: string) =>
        Effect.forkChild(
          opens.withPermit(
            principal,
            Effect.andThen(
              Effect.sync(() => running.push(principal)),
              Deferred.await(done)
            )
          )
        )
      const first = yield* Effect.forEach([..."aaaaabbcd"], open)
      yield* settle
      assert.strictEqual(running.join(""), "aaabc")
      yield* Fiber.interruptAll(first)
      running.length = 0
      const second = yield* Effect.forEach([..."aaaaabbcd"], open)
      yield* settle
      assert.strictEqual(running.join(""), "aaabc")
      yield* Deferred.succeed(done, undefined)
      yield* Fiber.joinAll(second)
      assert.lengthOf(running, 9)
    })
  )
})
