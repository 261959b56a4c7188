/** The command rewords the pool's messages by pattern. These are real ones, so a change of their words shows here. */
import { expect, it } from "@effect/vitest"
import { Effect, Fiber, Schedule } from "effect"
import { TestClock } from "effect/testing"
import { SessionPool } from "mcp-sessions"
import { FakeServer } from "mcp-sessions/testing"
import { inCommandsWords, serverNameIn } from "../../src/proxy/failures.ts"

it.effect.each([
  [{ type: "hang" }, /--timeout/],
  [{ type: "cut" }, /--idempotent/],
  [{ type: "status", status: 401 }, /Check the credentials\.$/],
  [{ type: "status", status: 404, method: "initialize" }, /Check the URL\.$/],
  [{ type: "hang", method: "initialize" }, /try again later\.$/]
] as const)("the advice after %j is the command's", ([fault, advice]) =>
  Effect.gen(function* () {
    const fake = yield* FakeServer.make({ tools: { write: () => "" } })
    const pool = yield* SessionPool.make({ name: "crm", endpoint: fake.endpoint, retry: Schedule.recurs(0) })
    yield* fake.failNext(fault)
    const call = yield* Effect.forkChild(Effect.flip(pool.session().callTool("write")))
    yield* TestClock.adjust("5 minutes")
    const { message } = yield* Fiber.join(call)
    expect([serverNameIn(message), inCommandsWords(message)]).toEqual(["crm", expect.stringMatching(advice)])
  })
)

it.effect("the advice for a full pool is the command's", () =>
  Effect.gen(function* () {
    const fake = yield* FakeServer.make({ tools: { write: () => Effect.delay(Effect.succeed(""), "20 seconds") } })
    const pool = yield* SessionPool.make({
      endpoint: fake.endpoint,
      capacity: 1,
      acquireTimeout: "1 second",
      retry: Schedule.recurs(0)
    })
    yield* Effect.forkChild(pool.session({ principal: "a" }).callTool("write"))
    yield* fake.nextRequest("tools/call")
    const call = yield* Effect.forkChild(Effect.flip(pool.session({ principal: "b" }).ping()), {
      startImmediately: true
    })
    yield* TestClock.adjust("30 seconds")
    expect(inCommandsWords((yield* Fiber.join(call)).message)).toMatch(
      /Raise --max-sessions, or lower --evict-after\.$/
    )
  })
)
