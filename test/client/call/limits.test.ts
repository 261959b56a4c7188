import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { assemblePool } from "../../../src/client/internal/pool.ts"
import { readSettings } from "../../../src/client/internal/settings.ts"
import { makeLimits } from "../../../src/core/internal/limits/limits.ts"
import { advance, settle, withFake } from "../../support/pool.ts"

const twoPools = Effect.fnUntraced(function* (sizes: Parameters<typeof makeLimits>[0]) {
  const limits = makeLimits(sizes)
  const one = Effect.gen(function* () {
    const server = yield* withFake()
    return {
      ...server,
      pool: (yield* assemblePool(yield* readSettings({ endpoint: server.fake.endpoint }), limits)).service
    }
  })
  return [yield* one, yield* one] as const
})

describe("pools with the same limits", () => {
  it.effect("share their places: one's idle session gives way to the other's newcomer", () =>
    Effect.gen(function* () {
      const [a, b] = yield* twoPools({ capacity: 1, maxConcurrency: 10 })
      yield* a.pool.session().ping()
      yield* b.pool.session().ping()
      assert.deepStrictEqual([(yield* a.pool.stats).open, (yield* b.pool.stats).open], [0, 1])
    })
  )

  it.effect("share their permits", () =>
    Effect.gen(function* () {
      const [a, b] = yield* twoPools({ capacity: 10, maxConcurrency: 1 })
      yield* Effect.forkChild(a.pool.session().callTool("sleep", { seconds: 5 }))
      yield* settle
      const waiting = yield* Effect.forkChild(b.pool.session().callTool("count"))
      yield* advance("4 seconds")
      assert.strictEqual(yield* b.runs, 0)
      yield* advance("1 second")
      yield* Fiber.join(waiting)
      assert.strictEqual(yield* b.runs, 1)
    })
  )
})
