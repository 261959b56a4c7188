/** One toolkit with every kind of tool, and the ways in which a pool can reach it. */
import { Context, Deferred, Effect, Layer, Schema } from "effect"
import { Prompt, Tool, Toolkit } from "effect/ai"
import { Endpoint } from "mcp-sessions"
import { Conversations, SessionHost, ToolkitServer } from "mcp-sessions/server"
import { FakeServer } from "mcp-sessions/testing"

export class SoldOut extends Schema.TaggedError<SoldOut>()("SoldOut", { item: Schema.String, until: Schema.Date }) {}

export class Receipt extends Schema.Class<Receipt>("Receipt")({ item: Schema.String, at: Schema.Date }) {}

export class Prices extends Context.Service<Prices, { readonly tea: number }>()("test/Prices") {}

export const NOON = new Date("2030-01-01T12:00:00Z")

const Item = Schema.Struct({ item: Schema.String, count: Schema.optionalKey(Schema.Int) })

export const Shop = Toolkit.make(
  Tool.make("buy", { description: "Buys an item.", parameters: Item, success: Receipt, failure: SoldOut }),
  Tool.make("price", { success: Schema.Finite, dependencies: [Prices] })
    .annotate(Tool.Readonly, true)
    .annotate(Tool.Title, "Price of tea"),
  Tool.make("add", { parameters: Item, success: Schema.Array(Schema.String) }),
  Tool.make("nothing", { parameters: Schema.Struct({}) }),
  Tool.make("break", {
    parameters: Schema.Struct({ how: Schema.String }),
    success: Schema.Int,
    failure: Schema.String
  }),
  Tool.make("wait"),
  Tool.make("ask", { success: Schema.Array(Schema.String) }),
  Tool.make("refund", {
    parameters: Schema.Struct({ amount: Schema.Finite }),
    success: Schema.String,
    needsApproval: ({ amount }) => Effect.succeed(amount > 10)
  }).annotate(Tool.Strict, true),
  Tool.make("photo", {
    success: Schema.String,
    toModelOutput: () => [Prompt.filePart({ mediaType: "image/png", data: new Uint8Array([1, 2, 3]) })]
  }),
  Tool.dynamic("raw", { parameters: { type: "object", properties: { n: { type: "integer" } }, required: ["n"] } })
)

/** The toolkit's handlers, its conversations, and a record of what they did. */
export const makeShop = () => {
  const events: Array<string> = []
  const note = (event: string) => Effect.sync(() => void events.push(event))
  const [waiting, interrupted, deleted] = [
    Deferred.makeUnsafe<void>(),
    Deferred.makeUnsafe<void>(),
    Deferred.makeUnsafe<void>()
  ]
  const conversations = Conversations.make({
    data: Schema.Struct({ opened: Schema.Date }),
    create: () => Effect.as(note("create"), { opened: NOON }),
    open: () => Effect.acquireRelease(Effect.succeed<Array<string>>([]), () => note("close")),
    delete: () => Effect.andThen(note("delete"), Deferred.succeed(deleted, undefined))
  })
  const question = (message: string) =>
    Effect.flatMap(ToolkitServer.current, ({ elicit }) =>
      elicit({ message, requestedSchema: { type: "object", properties: { say: { type: "string" } } } })
    ).pipe(Effect.match({ onSuccess: ({ content }) => String(content?.say), onFailure: ({ reason }) => reason }))
  const handlers = Shop.toLayer({
    buy: ({ item }) =>
      item === "tea"
        ? Effect.as(note("buy"), new Receipt({ item, at: NOON }))
        : Effect.fail(new SoldOut({ item, until: NOON })),
    price: () =>
      Effect.flatMap(ToolkitServer.current, ({ progress }) =>
        Effect.andThen(
          progress("looking"),
          Prices.useSync(({ tea }) => tea)
        )
      ),
    add: ({ item }) => Effect.map(conversations.current, ({ value }) => (value.push(item) ? [...value] : [])),
    nothing: () => Effect.void,
    break: ({ how }) => {
      if (how === "throw") throw new Error("secret")
      if (how === "result") return Effect.succeed(0.5)
      if (how === "undeclared") return Effect.fail(new Error("secret") as never)
      return how === "die" ? Effect.die("secret") : Effect.fail(how)
    },
    wait: () =>
      Effect.andThen(Deferred.succeed(waiting, undefined), Effect.never).pipe(
        Effect.onInterrupt(() => Deferred.succeed(interrupted, undefined))
      ),
    ask: () => Effect.andThen(note("ask"), Effect.all([question("first"), question("second")])),
    refund: ({ amount }) => Effect.as(note(`refund ${amount}`), "refunded"),
    photo: () => Effect.succeed("a cat"),
    raw: (args) => Effect.as(note("raw"), args)
  })
  const offered = {
    toolkit: Shop,
    instructions: "Buy tea.",
    resources: [
      { uri: "shop://terms", name: "terms", mimeType: "text/plain", content: "No returns." },
      { uri: "shop://logo", name: "logo", content: new Uint8Array([1, 2, 3]) },
      { uri: "shop://cart", name: "cart", content: Effect.map(conversations.current, ({ value }) => value.join()) },
      { uri: "shop://closed", name: "closed", content: Effect.fail("Closed today.") },
      { uri: "shop://lost", name: "lost", content: Effect.fail(new Error("secret") as never) },
      { uri: "shop://broken", name: "broken", content: Effect.die("secret") },
      ToolkitServer.resource({
        uriTemplate: "shop://items/{item}/{count}",
        name: "item",
        parameters: { item: Schema.String, count: Schema.Int },
        completion: { item: ({ value }) => Array.from({ length: 150 }, (_, n) => `${value}${n}`) },
        content: ({ item, count }) => Prices.useSync(({ tea }) => `${item}: ${count * tea}`)
      })
    ],
    prompts: [
      ToolkitServer.prompt({
        name: "order",
        description: "Orders.",
        parameters: { item: Schema.String.annotate({ description: "What." }), count: Schema.optionalKey(Schema.Int) },
        completion: { count: ({ arguments: { item } }) => Effect.succeed([`1 ${item}`]) },
        content: ({ item, count = 0 }) => `Order ${count + 1} ${item}.`
      })
    ]
  }
  const layer = Layer.merge(handlers, Layer.succeed(Prices, { tea: 3 }))
  return { events, waiting, interrupted, deleted, conversations, offered, layer }
}

export type Era = "legacy" | "modern"

/** A real host of the shop, on a port. */
export const hostShop = Effect.fnUntraced(function* (protocol: Era, multiTurn = false) {
  const shop = makeShop()
  const server = ToolkitServer.make({ name: "shop", ...shop.offered, multiTurn })
  const made = SessionHost.make({ server, conversations: shop.conversations, anonymous: true })
  const host = yield* Effect.provide(made, shop.layer)
  const { url } = yield* host.listen({ port: 0 })
  const lose = (id: string): Effect.Effect<unknown> =>
    Effect.promise(() => host.fetch(new Request(url, { method: "DELETE", headers: { "mcp-session-id": id } })))
  return { ...shop, host, url, lose, endpoint: Endpoint.http(url, { protocol }) }
})

/** The same shop on a fake. */
export const fakeShop = Effect.fnUntraced(function* (protocol: Era, multiTurn = false) {
  const shop = makeShop()
  const made = FakeServer.make({ ...shop.offered, conversations: shop.conversations, protocol, multiTurn })
  const fake = yield* Effect.provide(made, shop.layer)
  return { ...shop, fake, lose: (_id: string): Effect.Effect<unknown> => fake.forgetSessions, endpoint: fake.endpoint }
})
