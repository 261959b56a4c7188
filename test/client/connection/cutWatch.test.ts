import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import type { Session } from "mcp-sessions"
import { advance } from "../../support/pool.ts"
import { type Script, SSE, withScript } from "../../support/scripted.ts"

const cuts: Record<string, Script> = {
  "before the head": ({ response }) => response.cut(),
  "after the head": ({ response }) => {
    response.startStream()
    response.cut()
  },
  "by ending the stream": ({ response }) => response.send(200, "", SSE)
}

const outcomes = (session: Session, count: number) =>
  Effect.replicateEffect(
    Effect.gen(function* () {
      const call = yield* Effect.forkChild(Effect.result(session.callTool("pay")))
      yield* advance(1500)
      const result = yield* Fiber.join(call)
      return result._tag === "Success" ? "ok" : result.failure._tag
    }),
    count
  )

describe("a session on which every reply is cut", () => {
  it.effect.each(Object.keys(cuts))("%s is ended and replaced, and no call is repeated", (how) =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript(
        (seen) => seen.sessionId === "session-1" && seen.id !== undefined && cuts[how]!(seen)
      )
      assert.match((yield* outcomes(session, 5)).join(), /^(OutcomeUnknown,){2,3}ok(,ok)+$/)
      assert.lengthOf(sent("tools/call"), 5)
      assert.deepStrictEqual(
        sent("DELETE").map(({ sessionId }) => sessionId),
        ["session-1"]
      )
    })
  )

  it.effect("is replaced too if it is retained, and evicted after each call", () =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript(
        ({ sessionId, id, response }) => sessionId === "session-1" && id !== undefined && response.cut(),
        { idleTimeToLive: 500, retain: "1 hour" }
      )
      assert.deepStrictEqual(yield* outcomes(session, 3), ["OutcomeUnknown", "OutcomeUnknown", "ok"])
      assert.lengthOf(sent("tools/call"), 3)
    })
  )

  it.effect.each(["is answered", "finds the server down"])("is kept if a ping %s", (fate) =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript(({ method, response }) =>
        method === "tools/call" ? response.cut() : method === "ping" && fate !== "is answered" && response.send(502)
      )
      yield* outcomes(session, 7)
      assert.isNotEmpty(sent("ping"))
      assert.lengthOf(sent("initialize"), 1)
    })
  )

  it.effect.each([
    ["open", {}],
    ["retained", { idleTimeToLive: 500, retain: "1 hour" }]
  ] as const)("is kept if the server is down behind a TCP proxy, which cuts every connection: %s", ([, options]) =>
    Effect.gen(function* () {
      let isDown = false
      const { session, sent } = yield* withScript(({ response }) => isDown && response.cut(), options)
      yield* outcomes(session, 1)
      isDown = true
      assert.notInclude(yield* outcomes(session, 5), "ok")
      isDown = false
      assert.deepStrictEqual(yield* outcomes(session, 1), ["ok"])
      assert.lengthOf(sent("initialize"), 1)
    })
  )

  it.effect("is kept if the server comes back just after it cut the ping", () =>
    Effect.gen(function* () {
      let cutsLeft = 4
      const { session, sent } = yield* withScript(
        ({ method, response }) => ["tools/call", "ping"].includes(method) && cutsLeft-- > 0 && response.cut()
      )
      assert.strictEqual((yield* outcomes(session, 4)).at(-1), "ok")
      assert.lengthOf(sent("initialize"), 1)
    })
  )

  it.effect("is not suspected while replies arrive in between", () =>
    Effect.gen(function* () {
      let calls = 0
      const { session, sent } = yield* withScript(
        ({ method, response }) => method === "tools/call" && ++calls % 3 !== 0 && response.cut()
      )
      yield* outcomes(session, 9)
      assert.isEmpty(sent("ping"))
    })
  )
})
