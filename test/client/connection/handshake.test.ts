import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { advance, never, withFake } from "../../support/pool.ts"

describe("a slow handshake", () => {
  it.effect.each(["initialize", "notifications/initialized"])("has openTimeout for %s, not requestTimeout", (method) =>
    Effect.gen(function* () {
      const { fake, pool, count } = yield* withFake({ requestTimeout: 1000, openTimeout: 5000, retry: never })
      yield* fake.failNext({ type: "delay", method, duration: 2500 })
      const ping = yield* Effect.forkChild(pool.session().ping())
      yield* advance(2500)
      yield* Fiber.join(ping)
      assert.strictEqual(yield* count("initialize"), 1)
      yield* fake.failNext({ type: "hang" })
      const call = yield* Effect.forkChild(Effect.flip(pool.session().callTool("count")))
      yield* advance(1000)
      assert.include((yield* Fiber.join(call)).message, "1000 ms (requestTimeout)")
    })
  )
})
