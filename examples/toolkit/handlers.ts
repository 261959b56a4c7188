/** What the tools do. Each session has a basket of its own. */
import { Clock, Effect, Ref } from "effect"
import { Conversations } from "mcp-sessions/server"
import { Shop, SoldOut } from "./shop.ts"

const STOCK = ["tea", "milk"]
const DAY = 24 * 60 * 60 * 1000

export const Baskets = Conversations.make({ open: () => Ref.make<ReadonlyArray<string>>([]) })

export const ShopHandlers = Shop.toLayer({
  catalogue: () => Effect.succeed(STOCK),
  add: Effect.fn(function* ({ item }) {
    if (!STOCK.includes(item)) return yield* new SoldOut({ item })
    const { value: basket } = yield* Baskets.current
    yield* Ref.update(basket, (items) => [...items, item])
  }),
  checkOut: Effect.fn(function* () {
    const { value: basket } = yield* Baskets.current
    return { items: yield* Ref.getAndSet(basket, []), arrives: new Date((yield* Clock.currentTimeMillis) + DAY) }
  })
})
