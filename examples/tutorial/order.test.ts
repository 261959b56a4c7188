import { assert, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { TestClock } from "effect/testing"
import { SessionPool } from "mcp-sessions"
import { FakeServer } from "mcp-sessions/testing"
import { order } from "./order.ts"
import { Shop } from "./shop.ts"

const setUp = Effect.gen(function* () {
  const ordered: Array<string> = []
  const Handlers = Shop.toLayer({
    order: ({ item }) => {
      ordered.push(item)
      return Effect.succeed([item])
    }
  })
  const fake = yield* Effect.provide(FakeServer.make({ toolkit: Shop }), Handlers)
  const pool = yield* SessionPool.make({ endpoint: fake.endpoint })
  const buy = (item: string) => Effect.provideService(order("alice", item), SessionPool, pool)
  return { fake, buy, ordered }
})

it.effect("an order survives a restart, and is placed once", () =>
  Effect.gen(function* () {
    const { fake, buy, ordered } = yield* setUp
    yield* buy("tea")

    yield* fake.down
    yield* fake.forgetSessions
    const call = yield* Effect.forkChild(buy("cake"))
    yield* TestClock.adjust("3 seconds")
    assert.deepStrictEqual(ordered, ["tea"])

    yield* fake.up
    yield* TestClock.adjust("5 seconds")
    assert.strictEqual(yield* Fiber.join(call), "Your basket: cake")
    assert.deepStrictEqual(ordered, ["tea", "cake"])
  })
)

it.effect("an order is given up if the shop stays closed", () =>
  Effect.gen(function* () {
    const { fake, buy, ordered } = yield* setUp
    yield* fake.down
    const call = yield* Effect.forkChild(buy("tea"))
    yield* TestClock.adjust("1 minute")
    assert.match(yield* Fiber.join(call), /Nothing was ordered/)
    assert.deepStrictEqual(ordered, [])
  })
)

it.effect("an order whose reply is lost is not placed again", () =>
  Effect.gen(function* () {
    const { fake, buy, ordered } = yield* setUp
    yield* fake.failNext({ type: "cut", method: "tools/call" })
    const call = yield* Effect.forkChild(buy("tea"))
    yield* TestClock.adjust("1 minute")
    assert.deepStrictEqual(ordered, ["tea"])
    assert.match(yield* Fiber.join(call), /may have gone through/)
  })
)
