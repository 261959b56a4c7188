import { assert, describe, it } from "@effect/vitest"
import { Effect } from "effect"
import { withScript } from "../support/scripted.ts"

const LINK = "https://example.com/connect?session=session-1&token=sk-live-123"

const failWith = Effect.fnUntraced(function* (code: number) {
  const elicitation = { mode: "url", elicitationId: "session-1/7", url: LINK, message: "For session-1" }
  const error = { code, message: `Open ${LINK}`, data: { elicitations: [elicitation, null], note: "session-1" } }
  const { session } = yield* withScript(
    ({ method, id, response }) => method === "tools/call" && response.answer({ id, error }),
    {},
    { headers: { authorization: "Bearer sk-live-123" } }
  )
  return yield* Effect.flip(session.callTool("pay"))
})

describe("a link in an error", () => {
  it.effect("keeps the session id in error -32042, and no credential", () =>
    Effect.gen(function* () {
      const error = yield* failWith(-32042)
      const url = "https://example.com/connect?session=session-1&token=***"
      assert.deepInclude(error, {
        data: {
          elicitations: [{ mode: "url", elicitationId: "session-1/7", url, message: "For ***" }, null],
          note: "***"
        }
      })
      assert.notInclude(error.message, "session-1")
      assert.notInclude(JSON.stringify(error), "sk-live-123")
    })
  )

  it.effect("is masked in any other error", () =>
    Effect.map(failWith(-32000), (error) => assert.notInclude(JSON.stringify(error), "session-1"))
  )
})
