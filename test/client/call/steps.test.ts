/** Much of what the pool adds to a call is its fibers' steps. Their count notices a slower call without a clock. */
import { assert, it } from "@effect/vitest"
import { Effect, Scheduler } from "effect"
import { SessionPool } from "mcp-sessions"
import { FakeServer } from "mcp-sessions/testing"
import { CountingScheduler } from "../../support/countingScheduler.ts"

it.effect.each([
  { protocol: "legacy", budget: 56 },
  { protocol: "modern", budget: 58 }
] as const)("a call on an open $protocol session takes at most $budget steps", ({ protocol, budget }) =>
  Effect.gen(function* () {
    const fake = yield* FakeServer.make({ protocol, tools: { greet: () => "Hello" } })
    const pool = yield* SessionPool.make({ endpoint: fake.endpoint })
    const call = pool.session({ principal: "alice" }).callTool("greet")
    yield* call
    const scheduler = new CountingScheduler()
    yield* Effect.provideService(call, Scheduler.Scheduler, scheduler)
    assert.isAbove(scheduler.steps, 10)
    assert.isAtMost(scheduler.steps, budget)
  })
)
