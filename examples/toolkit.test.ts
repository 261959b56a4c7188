/** Tests the caller of `toolkit.ts` against a fake with the shop's own handlers. Run: npx vitest run examples */
import { assert, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { TestClock } from "effect/testing"
import { SessionPool } from "mcp-sessions"
import { FakeServer } from "mcp-sessions/testing"
import { buy } from "./toolkit/caller.ts"
import { Baskets, ShopHandlers } from "./toolkit/handlers.ts"
import { Shop } from "./toolkit/shop.ts"

const setUp = Effect.gen(function* () {
  const fake = yield* Effect.provide(FakeServer.make({ toolkit: Shop, conversations: Baskets }), ShopHandlers)
  const pool = yield* SessionPool.make({ endpoint: fake.endpoint })
  return { fake, order: (...items: Array<string>) => Effect.provideService(buy("alice", items), SessionPool, pool) }
})

it.effect("an order arrives the next day, unless an item is sold out", () =>
  Effect.gen(function* () {
    const { order } = yield* setUp
    assert.strictEqual(yield* order("tea", "milk"), "tea and milk, arriving on 1970-01-02")
    assert.strictEqual(yield* order("rum"), "There is no rum.")
  })
)

it.effect("a basket that is lost in a restart is not bought", () =>
  Effect.gen(function* () {
    const { fake, order } = yield* setUp
    yield* fake.failNext({ type: "delay", duration: "1 second", method: "tools/call" })
    const call = yield* Effect.forkChild(order("tea"))
    yield* fake.nextRequest("tools/call")
    yield* fake.forgetSessions
    yield* TestClock.adjust("1 second")
    assert.strictEqual(yield* Fiber.join(call), "The shop lost the basket. Nothing was bought.")
  })
)

it.effect("a check-out that gets no answer may have gone through", () =>
  Effect.gen(function* () {
    const { fake, order } = yield* setUp
    yield* fake.failNext({ type: "hang", method: "tools/call" })
    const call = yield* Effect.forkChild(Effect.flip(order()))
    yield* fake.nextRequest("tools/call")
    yield* TestClock.adjust("30 seconds")
    assert.strictEqual((yield* Fiber.join(call))._tag, "OutcomeUnknown")
  })
)
