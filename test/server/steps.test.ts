/** Much of what the host adds to a call is its fibers' steps. Their count notices a slower call without a clock. */
import { assert, it } from "@effect/vitest"
import { Effect, Scheduler } from "effect"
import { AgentServer, SessionHost } from "mcp-sessions/server"
import { CountingScheduler } from "../support/countingScheduler.ts"
import { settle } from "./support/app.ts"
import { Wire } from "./support/wire.ts"

it.effect.each([
  { era: "legacy", budget: 90 },
  { era: "modern", budget: 220 }
] as const)("an agent's $era call, with its clean-up, takes at most $budget steps", ({ era, budget }) =>
  Effect.gen(function* () {
    const scheduler = new CountingScheduler()
    const host = yield* SessionHost.make({
      server: AgentServer.make({ name: "agent", run: ({ request }) => request }),
      conversations: { create: () => {}, delete: () => {} }
    }).pipe(Effect.provideService(Scheduler.Scheduler, scheduler))
    const wire = new Wire(host.fetch)
    const client = era === "modern" ? wire.in(era) : yield* Effect.promise(() => wire.open())
    const call = Effect.tap(
      Effect.promise(() => client.ask("a")),
      settle
    )
    yield* call
    scheduler.steps = 0
    assert.strictEqual((yield* call).text, "a")
    assert.isAbove(scheduler.steps, 10)
    assert.isAtMost(scheduler.steps, budget)
  })
)
