/** What a timeout and a `close` cost in a crowded pool, against `FakeServer`. Gives microseconds of CPU for each. */
import { Effect } from "effect"
import { SessionPool } from "mcp-sessions"
import { FakeServer } from "mcp-sessions/testing"
import { serve } from "./serve.js"

const SAMPLES = 300

const measure = (crowd, fill, each) =>
  Effect.gen(function* () {
    const fake = yield* FakeServer.make({ tools: { hang: () => Effect.never } })
    const pool = yield* SessionPool.make({ endpoint: fake.endpoint, capacity: crowd + SAMPLES, drainTimeout: 0 })
    yield* fill(pool, crowd + SAMPLES)
    yield* Effect.sleep(100)
    globalThis.gc()
    const before = process.cpuUsage()
    for (let sample = 0; sample < SAMPLES; sample++) yield* each(pool, sample)
    const { user, system } = process.cpuUsage(before)
    return (user + system) / SAMPLES
  }).pipe(Effect.scoped, Effect.runPromise)

const times = (count, each) => Effect.forEach(Array(count).keys(), each, { discard: true })

serve({
  timeout: (crowd) =>
    measure(
      crowd,
      (pool, count) =>
        times(count, () => Effect.forkScoped(pool.session().callTool("hang"), { startImmediately: true })),
      (pool) => Effect.exit(pool.session().callTool("hang", {}, { timeout: 1 }))
    ),
  close: (crowd) =>
    measure(
      crowd,
      (pool, count) => times(count, (user) => pool.session({ principal: `user-${user}` }).ping()),
      (pool, user) => pool.close({ principal: `user-${user}` })
    )
})
