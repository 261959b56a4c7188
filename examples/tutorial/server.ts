import { Console, Effect } from "effect"
import { Conversations, SessionHost, ToolkitServer } from "mcp-sessions/server"
import { Shop } from "./shop.ts"

const Baskets = Conversations.make({
  open: () => Effect.succeed<Array<string>>([]),
  delete: () => Console.log("Dropped a basket")
})

const Handlers = Shop.toLayer({
  order: ({ item }) =>
    Effect.gen(function* () {
      const { value: basket } = yield* Baskets.current
      basket.push(item)
      yield* Console.log(`Ordered ${item}`)
      return basket
    })
})

const serve = Effect.gen(function* () {
  const server = ToolkitServer.make({ name: "shop", toolkit: Shop })
  const host = yield* SessionHost.make({ server, conversations: Baskets })
  const { url } = yield* host.listen({ port: Number(process.env.PORT ?? 3001) })
  yield* Console.log(`Listening at ${url}`)
  return yield* Effect.never
})

await Effect.runPromise(serve.pipe(Effect.scoped, Effect.provide(Handlers)))
