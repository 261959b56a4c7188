import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { advance, settle } from "../support/pool.ts"
import { DONE, HELLO, withScript } from "../support/scripted.ts"

const named = (id: string) => ({ "mcp-session-id": id })

describe("a session's id", () => {
  it.effect("may first come with the answer to notifications/initialized", () =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript(({ method, id, response }) =>
        method === "initialize"
          ? response.answer({ id, result: HELLO })
          : method === "notifications/initialized" && response.send(202, "", named("late"))
      )
      yield* session.callTool("pay")
      assert.strictEqual(sent("tools/call")[0]!.sessionId, "late")
    })
  )

  it.effect("is not taken from a call that had none", () =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript(({ method, id, response }) =>
        method === "initialize"
          ? response.answer({ id, result: HELLO })
          : method === "tools/call" && response.answer({ id, result: DONE }, named("stray"))
      )
      yield* Effect.replicateEffect(session.callTool("pay"), 2)
      assert.isUndefined(sent("tools/call")[1]!.sessionId)
    })
  )

  it.effect("follows the server's replies, and a late one does not bring the old id back", () =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript(({ method }) => method === "tools/call")
      const calls = yield* Effect.forEach(["a", "b"], (name) => Effect.forkChild(session.callTool(name)))
      yield* settle
      for (const [at, { id, response }] of sent("tools/call").entries()) {
        response.answer({ id, result: DONE }, named(at === 0 ? "renamed" : "session-1"))
      }
      yield* Fiber.joinAll(calls)
      yield* session.ping()
      assert.strictEqual(sent("ping")[0]!.sessionId, "renamed")
    })
  )

  it.effect("is retained as it was first given, and its session is replaced if the server no longer takes that", () =>
    Effect.gen(function* () {
      let isRenamed = false
      const { session, sent } = yield* withScript(
        ({ method, id, sessionId, response }) => {
          if (sessionId !== "session-1") return false
          if (isRenamed) return response.send(404)
          isRenamed = method === "tools/call"
          return isRenamed && response.answer({ id, result: DONE }, named("renamed"))
        },
        { idleTimeToLive: 500, retain: "1 hour" }
      )
      yield* session.callTool("first")
      yield* advance("5 seconds")
      yield* session.callTool("second")
      const accepted = sent("tools/call").filter(({ sessionId }, at) => at === 0 || sessionId !== "session-1")
      assert.deepStrictEqual(
        accepted.map(({ params, sessionId }) => `${params.name} on ${sessionId}`),
        ["first on session-1", "second on session-2"]
      )
    })
  )
})
