import { assert, it } from "@effect/vitest"
import { Deferred, Effect, Exit, Fiber } from "effect"
import { TestClock } from "effect/testing"
import { Leases } from "../../../src/core/internal/lease/leases.ts"
import { Places } from "../../../src/core/internal/limits/places.ts"

it.effect("says once that a resource is retired, and whoever hears it may borrow again at once", () =>
  Effect.gen(function* () {
    const heard: Array<string> = []
    const retired = yield* Deferred.make<void>()
    const leases = yield* Leases.make<string, number, never>(
      {
        name: "test",
        acquireTimeout: 1000,
        maxWaiters: 10,
        idleTimeToLive: 1000,
        maxLifetime: undefined,
        drainTimeout: 0,
        onRetire: (value, reason) => {
          heard.push(`${value} ${reason}`)
          Deferred.doneUnsafe(retired, Exit.void)
        }
      },
      new Places(1)
    )
    const borrow = leases.get("a", ({ generation }) => Effect.succeed(generation))
    yield* Effect.scoped(borrow)
    const listener = yield* Effect.forkChild(Effect.andThen(Deferred.await(retired), borrow))
    yield* TestClock.adjust(1000)
    yield* Fiber.join(listener)
    assert.deepStrictEqual(leases.stats, { open: 1, busy: 1, idle: 0, waiting: 0 })
    yield* leases.shutdown
    assert.deepStrictEqual(heard, ["1 idle", "2 shutdown"])
  })
)
