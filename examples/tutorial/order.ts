import { Effect } from "effect"
import { SessionPool } from "mcp-sessions"

export const order = (customer: string, item: string) =>
  Effect.gen(function* () {
    const pool = yield* SessionPool
    const session = pool.session({ principal: customer })
    const { content } = yield* session.callTool("order", { request: item })
    return content.map((block) => (block.type === "text" ? block.text : "")).join("")
  }).pipe(
    Effect.catchTags({
      Unavailable: () => Effect.succeed("The shop is closed. Nothing was ordered."),
      OutcomeUnknown: () => Effect.succeed("The order may have gone through. Check before you repeat it.")
    })
  )
