import { Effect } from "effect"
import { SessionPool } from "mcp-sessions"
import { typed } from "mcp-sessions/ai"
import { Shop } from "./shop.ts"

export const order = (customer: string, item: string) =>
  Effect.gen(function* () {
    const pool = yield* SessionPool
    const shop = typed(pool.session({ principal: customer }), Shop)
    const basket = yield* shop.order({ item })
    return `Your basket: ${basket.join(", ")}`
  }).pipe(
    Effect.catchTags({
      Unavailable: () => Effect.succeed("The shop is closed. Nothing was ordered."),
      OutcomeUnknown: () => Effect.succeed("The order may have gone through. Check before you repeat it.")
    })
  )
