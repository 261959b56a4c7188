import { assert, describe, it } from "@effect/vitest"
import { Effect, Schema } from "effect"
import { Tool, Toolkit } from "effect/ai"
import { Endpoint, SessionPool } from "mcp-sessions"
import { typed } from "mcp-sessions/ai"
import { SessionHost, ToolkitServer } from "mcp-sessions/server"
import { captureLogs } from "../support/app.ts"
import { ERAS } from "./support.ts"

const Bank = Toolkit.make(
  Tool.make("open", { success: Schema.String }),
  Tool.make("pay", { parameters: Schema.Struct({ cents: Schema.Int }), success: Schema.Int, needsApproval: true }),
  Tool.make("refuse", { success: Schema.String, failure: Schema.Struct({ why: Schema.String }) }),
  Tool.make("crash", { success: Schema.String })
)

describe.each(ERAS)("a toolkit's tasks in the %s form", (protocol) => {
  const start = Effect.fnUntraced(function* (action: "accept" | "decline", options: Partial<SessionHost.Options> = {}) {
    const paid: Array<number> = []
    const handlers = Bank.toLayer({
      open: () => Effect.succeed("opened"),
      pay: ({ cents }) => Effect.sync(() => paid.push(cents)),
      refuse: () => Effect.fail({ why: "closed" }),
      crash: () => Effect.die("a secret")
    })
    const task = { timeToLive: "1 minute", tools: ["pay", "refuse", "crash"] } as const
    const server = ToolkitServer.make({ name: "bank", toolkit: Bank, multiTurn: true, task })
    const host = yield* Effect.provide(SessionHost.make({ ...options, server, anonymous: true }), [
      handlers,
      captureLogs().layer
    ])
    const endpoint = Endpoint.http((yield* host.listen({ port: 0 })).url, { protocol })
    const session = (yield* SessionPool.make({ endpoint, handlers: { elicitation: () => ({ action }) } })).session()
    const { conversationId } = (yield* session.callTool("open")).structuredContent as { conversationId: string }
    return { session, paid, conversationId }
  })

  it.live.each([false, true])("ask for approval, and then run on the named conversation (replay: %s)", (replay) =>
    Effect.gen(function* () {
      const { session, paid, conversationId } = yield* start("accept", { replay })
      const result = yield* (yield* session.startTask("pay", { cents: 5, conversationId })).result
      assert.deepStrictEqual([result.structuredContent, paid], [{ result: 1, conversationId }, [5]])
    })
  )

  it.live("do not run without approval, with bad arguments or on an unknown conversation", () =>
    Effect.gen(function* () {
      const { session, paid, conversationId } = yield* start("decline")
      for (const args of [{ cents: 5, conversationId }, { cents: "five" }, { cents: 5, conversationId: "none" }]) {
        assert.strictEqual((yield* Effect.flip((yield* session.startTask("pay", args)).result))._tag, "ToolError")
      }
      assert.deepStrictEqual(paid, [])
    })
  )

  it.live(
    "fail as plain calls do: a declared failure is decoded, and a defect is a tool error that shows nothing",
    () =>
      Effect.gen(function* () {
        const { session } = yield* start("accept")
        assert.deepStrictEqual(yield* Effect.flip(typed(session, Bank).refuse()), { why: "closed" })
        const task = yield* session.startTask("crash")
        const error = yield* Effect.flip(task.result)
        assert.deepStrictEqual([error._tag, yield* task.status], ["ToolError", "failed"])
        assert.notInclude(JSON.stringify(error), "secret")
      })
  )
})
