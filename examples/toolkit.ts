/** One toolkit, served by a host and called with its types. `toolkit.test.ts` fakes it. Run: npx tsx examples/toolkit.ts */
import { Console, Effect } from "effect"
import { Endpoint, SessionPool } from "mcp-sessions"
import { SessionHost, ToolkitServer } from "mcp-sessions/server"
import { buy } from "./toolkit/caller.ts"
import { Baskets, ShopHandlers } from "./toolkit/handlers.ts"
import { Shop } from "./toolkit/shop.ts"

const main = Effect.gen(function* () {
  const server = ToolkitServer.make({ name: "shop", toolkit: Shop })
  const host = yield* SessionHost.make({ server, conversations: Baskets })
  const { url } = yield* host.listen({ port: 0 })

  const orders = Effect.all([buy("alice", ["tea", "milk"]), buy("bob", ["rum"])])
  const answers = yield* Effect.provide(orders, SessionPool.layer({ endpoint: Endpoint.http(url) }))
  yield* Console.log(answers.join("\n"))
})

await Effect.runPromise(main.pipe(Effect.scoped, Effect.provide(ShopHandlers)))
