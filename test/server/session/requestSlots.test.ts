import { assert, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { cluster, pass } from "../support/cluster.ts"

it.effect("shutdown stops a stateless request's factory before it releases what the factory acquired", () =>
  Effect.gen(function* () {
    const events: Array<string> = []
    const note = (event: string) => Effect.sync(() => events.push(event))
    const server: any = () =>
      Effect.andThen(
        Effect.acquireRelease(note("acquired"), () => note("released")),
        Effect.onInterrupt(Effect.never, () => note("interrupted"))
      )
    const { a } = yield* cluster({ server, drainTimeout: 1000 })
    const answer = a.wire.in("modern").request("tools/list")
    yield* pass(0.5)
    const stopping = yield* Effect.forkChild(a.stop)
    yield* pass(1.5)
    yield* Fiber.join(stopping)
    assert.deepStrictEqual(events, ["acquired", "interrupted", "released"])
    assert.strictEqual((yield* Effect.promise(() => answer)).status, 503)
  })
)
