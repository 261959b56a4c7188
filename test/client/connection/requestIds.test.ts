import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { Endpoint, SessionPool } from "mcp-sessions"
import { nextNumericId } from "../../../src/client/internal/connection/requestIds.ts"
import { advance, settle, textOf, times } from "../../support/pool.ts"
import { DONE, HELLO, type Script, withScript } from "../../support/scripted.ts"

const isInt32 = (id: any): boolean => id === (id | 0)

const toText: Record<string, Script> = {
  refuses: ({ response }) =>
    response.send(400, JSON.stringify({ id: null, error: { code: -32600, message: "Bad id" } })),
  ignores: () => {}
}

describe("request ids", () => {
  it.effect.each(Object.keys(toText))("suit a server that %s all but 32-bit numbers, on a shared session too", (how) =>
    Effect.gen(function* () {
      const { session, another, sent } = yield* withScript(
        (seen) => seen.id !== undefined && !isInt32(seen.id) && toText[how]!(seen)
      )
      const { sessionId } = yield* session.info
      const sessions = [session, (yield* another()).session({ sessionId }), (yield* another()).session({ sessionId })]
      const calls = times(30, (n) => sessions[n % 3]!.callTool("work"))
      yield* calls
      yield* advance(2000)
      yield* calls
      assert.deepStrictEqual(
        [sent("tools/call").length, new Set(sent("tools/call").map(({ id }) => id)).size],
        [60, 60]
      )
    })
  )

  it.effect("are text on sessions that were opened elsewhere, once one ping has shown that the server takes it", () =>
    Effect.gen(function* () {
      const { pool, sent } = yield* withScript(() => false)
      for (const sessionId of ["one", "one", "two"]) {
        yield* pool.session({ sessionId }).callTool("work")
        yield* settle
      }
      assert.deepStrictEqual(
        sent("tools/call").map(({ id }) => typeof id),
        ["number", "string", "string"]
      )
      assert.lengthOf(sent("ping"), 1)
    })
  )

  it("stay within their own range when they wrap", () => {
    assert.deepStrictEqual([999_999_999, 2 ** 31 - 1].map(nextNumericId), [100_000_000, 1_000_000_000])
  })

  it.effect("may be echoed as text, in a result and in progress", () =>
    Effect.gen(function* () {
      const { session } = yield* withScript(({ method, id, params, response }) => {
        if (method !== "tools/call") return false
        const progressToken = params._meta.progressToken.toExponential()
        response.sendEvent({ method: "notifications/progress", params: { progressToken, progress: 1 } })
        return response.answer({ id: String(id), result: DONE })
      })
      const heard: Array<number> = []
      const result = yield* session.callTool("work", {}, { onProgress: ({ progress }) => void heard.push(progress) })
      assert.deepStrictEqual([textOf(result), heard], ["done", [1]])
    })
  )

  it.live("may be echoed as text by a child", () =>
    Effect.gen(function* () {
      const program = `require("readline").createInterface(process.stdin).on("line", (line) => {
        const { id } = JSON.parse(line)
        if (id) console.log(JSON.stringify({ id: String(id), result: ${JSON.stringify(HELLO)} }))
      })`
      const pool = yield* SessionPool.make({ endpoint: Endpoint.stdio(process.execPath, ["-e", program]) })
      assert.deepStrictEqual((yield* pool.session().info).server, HELLO.serverInfo)
    })
  )

  it.effect("are named in a cancellation as they were sent", () =>
    Effect.gen(function* () {
      const { session, sent } = yield* withScript(({ method }) => method === "tools/call")
      const call = yield* Effect.forkChild(session.callTool("work"))
      yield* settle
      yield* Fiber.interrupt(call)
      assert.strictEqual(sent("notifications/cancelled")[0]!.params.requestId, sent("tools/call")[0]!.id)
    })
  )
})
