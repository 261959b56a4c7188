/** Tests of time and faults, with no socket and no waiting. Run: npx vitest run examples */
import { assert, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { TestClock } from "effect/testing"
import { SessionPool } from "mcp-sessions"
import { FakeServer } from "mcp-sessions/testing"

const setUp = Effect.gen(function* () {
  const fake = yield* FakeServer.make({ tools: { pay: () => "paid" } })
  const pool = yield* SessionPool.make({ endpoint: fake.endpoint, idleTimeToLive: "10 minutes" })
  const states = Effect.map(fake.sessions, (sessions) => sessions.map(({ state }) => state))
  const payments = Effect.map(fake.requests, (requests) => requests.filter(({ ran }) => ran).length)
  return { fake, alice: pool.session({ principal: "alice" }), states, payments }
})

it.effect("an idle session ends with no further call", () =>
  Effect.gen(function* () {
    const { alice, states } = yield* setUp
    yield* alice.callTool("pay")
    yield* TestClock.adjust("9 minutes")
    assert.deepStrictEqual(yield* states, ["open"])
    yield* TestClock.adjust("2 minutes")
    assert.deepStrictEqual(yield* states, ["deleted"])
  })
)

it.effect("a call waits out a restart, and runs once", () =>
  Effect.gen(function* () {
    const { fake, alice, states, payments } = yield* setUp
    yield* alice.ping()
    yield* Effect.andThen(fake.down, fake.forgetSessions)
    const call = yield* Effect.forkChild(alice.callTool("pay"))
    yield* TestClock.adjust("3 seconds")
    yield* fake.up
    yield* TestClock.adjust("5 seconds")
    yield* Fiber.join(call)
    assert.deepStrictEqual([yield* states, yield* payments], [["forgotten", "open"], 1])
  })
)

it.effect("a payment whose reply is cut is not made again", () =>
  Effect.gen(function* () {
    const { fake, alice, payments } = yield* setUp
    yield* fake.failNext({ type: "cut", method: "tools/call" })
    const error = yield* Effect.flip(alice.callTool("pay"))
    assert.deepStrictEqual([error._tag, yield* payments], ["OutcomeUnknown", 1])
  })
)
