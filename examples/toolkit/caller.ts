/** A caller. The basket lives in the session, so it takes a lease, which fails rather than go on in a fresh one. */
import { Effect } from "effect"
import { SessionPool } from "mcp-sessions"
import { typed } from "mcp-sessions/ai"
import { Shop } from "./shop.ts"

export const buy = (customer: string, wanted: ReadonlyArray<string>) =>
  Effect.gen(function* () {
    const pool = yield* SessionPool
    const shop = typed(yield* pool.lease({ principal: customer }), Shop)
    for (const item of wanted) yield* shop.add({ item })
    const { items, arrives } = yield* shop.checkOut(undefined, { timeout: "30 seconds" })
    return `${items.join(" and ")}, arriving on ${arrives.toISOString().slice(0, 10)}`
  }).pipe(
    Effect.scoped,
    Effect.catchTag("SoldOut", ({ item }) => Effect.succeed(`There is no ${item}.`)),
    Effect.catchTag("SessionTerminated", () => Effect.succeed("The shop lost the basket. Nothing was bought."))
  )
