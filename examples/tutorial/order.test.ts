import { assert, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { TestClock } from "effect/testing"
import { SessionPool } from "mcp-sessions"
import { FakeServer } from "mcp-sessions/testing"
import { order } from "./order.ts"

const setUp = Effect.gen(function* () {
  const ordered: Array<unknown> = []
  const fake = yield* FakeServer.make({
    tools: {
      order: ({ args }) => {
        ordered.push(args.request)
        return "Thank you"
      }
    }
  })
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
    assert.strictEqual(yield* Fiber.join(call), "Thank you")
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
