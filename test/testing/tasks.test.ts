import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber, Schema } from "effect"
import { Tool, Toolkit } from "effect/ai"
import { SessionPool } from "mcp-sessions"
import { typed } from "mcp-sessions/ai"
import { FakeServer } from "mcp-sessions/testing"
import { advance, settle, textOf } from "../support/pool.ts"

const seconds = (count: number) => Effect.replicateEffect(advance(1000), count, { discard: true })
const task = { timeToLive: "1 hour" } as const
const execution = { taskSupport: "required" } as const

describe.each(["legacy", "modern"] as const)("a fake's tasks in the %s form", (protocol) => {
  const start = Effect.fnUntraced(function* (options: FakeServer.Options, pool: Partial<SessionPool.Options> = {}) {
    const fake = yield* FakeServer.make({ protocol, ...options })
    const session = (yield* SessionPool.make({ endpoint: fake.endpoint, drainTimeout: 0, ...pool })).session()
    const runs = Effect.map(fake.requests, (all) => all.filter(({ ran }) => ran).length)
    return { fake, session, runs }
  })

  it.effect("a required one is followed by callTool through an outage, with its progress and its question", () =>
    Effect.gen(function* () {
      const run: FakeServer.Tool = Effect.fnUntraced(function* ({ progress, ask }) {
        yield* progress({ progress: 3, total: 4 })
        yield* Effect.sleep("90 seconds")
        return JSON.stringify(yield* ask("roots/list"))
      })
      const tools = { slow: FakeServer.tool({ execution, run }) }
      const { fake, session, runs } = yield* start({ tools }, { handlers: { roots: () => ({ roots: [] }) } })
      const heard: Array<unknown> = []
      const call = yield* Effect.forkChild(session.callTool("slow", {}, { onProgress: (each) => heard.push(each) }))
      yield* Effect.all([seconds(2), fake.down, seconds(80), fake.up, seconds(30)])
      assert.deepStrictEqual([textOf(yield* Fiber.join(call)), yield* runs], ['{"roots":[]}', 1])
      assert.deepStrictEqual(heard, [{ progress: 3, total: 4 }])
    })
  )

  it.effect("a required one is refused unrun to a plain request", () =>
    Effect.gen(function* () {
      const { session, runs } = yield* start({ tools: { slow: FakeServer.tool({ execution, run: () => "" }) } })
      const error = yield* Effect.flip(session.request("tools/call", { name: "slow" }))
      assert.deepStrictEqual([error._tag, yield* runs], ["RequestError", 0])
    })
  )

  it.effect("cancelling interrupts the tool, and a restart loses the task", () =>
    Effect.gen(function* () {
      let stopped = 0
      const wait = () => Effect.onInterrupt(Effect.never, () => Effect.sync(() => stopped++))
      const { fake, session } = yield* start({ task, tools: { wait } })
      const [first, second] = [yield* session.startTask("wait"), yield* session.startTask("wait")]
      yield* Effect.andThen(first.cancel, settle)
      assert.deepStrictEqual([yield* first.status, yield* second.status, stopped], ["cancelled", "working", 1])
      yield* fake.forgetSessions
      const waiting = yield* Effect.tap(Effect.forkChild(Effect.flip(second.result)), seconds(2))
      assert.deepStrictEqual([(yield* Fiber.join(waiting))._tag, stopped], ["OutcomeUnknown", 2])
    })
  )

  it.effect("a toolkit's task keeps its conversation, and a typed call is none the wiser", () =>
    Effect.gen(function* () {
      const Sums = Toolkit.make(Tool.make("sum", { success: Schema.Int }))
      const deleted: Array<string> = []
      const { session } = yield* Effect.provide(
        start({ task, toolkit: Sums, conversations: { delete: ({ id }) => deleted.push(id) } }, { pooling: false }),
        Sums.toLayer({ sum: () => Effect.delay(Effect.succeed(7), "5 seconds") })
      )
      const started = yield* Effect.tap(session.startTask("sum"), seconds(4))
      assert.lengthOf(deleted, 0)
      yield* seconds(1)
      assert.deepStrictEqual([(yield* started.result).structuredContent, deleted.length], [{ result: 7 }, 1])
      const call = yield* Effect.tap(Effect.forkChild(typed(session, Sums).sum()), seconds(8))
      assert.strictEqual(yield* Fiber.join(call), 7)
    })
  )
})
