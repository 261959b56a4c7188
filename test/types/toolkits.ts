/** A tool's types reach its handler, its host, its caller and its fake. `types.test.ts` type-checks this file. */
import { Effect, Layer, Schema, type Scope } from "effect"
import { Tool, Toolkit } from "effect/ai"
import type { Session, SessionError } from "mcp-sessions"
import { recoverIfNotRun, toolkit, typed } from "mcp-sessions/ai"
import { Conversations, SessionHost, ToolkitServer } from "mcp-sessions/server"
import { FakeServer } from "mcp-sessions/testing"
import { Audit, Files, needs, Screen } from "./services.ts"

declare const session: Session

class SoldOut extends Schema.TaggedError<SoldOut>()("SoldOut", { item: Schema.String }) {}

const Shop = Toolkit.make(
  Tool.make("buy", { parameters: Schema.Struct({ item: Schema.String }), success: Schema.Date, failure: SoldOut }),
  Tool.make("where", { success: Schema.String, dependencies: [Files] })
)
type Handlers = Tool.Handler<"buy"> | Tool.Handler<"where">

// The caller
const shop = typed(session, Shop)
export const bought: Effect.Effect<Date, SoldOut | SessionError> = shop.buy({ item: "tea" }, { timeout: "1 minute" })
export const where: Effect.Effect<string, SessionError> = shop.where()
export const handled: Effect.Effect<Date | string, SessionError> = shop
  .buy({ item: "tea" })
  .pipe(Effect.catchTag("SoldOut", ({ item }) => Effect.succeed(item)))
needs<Screen | Files>()(
  shop.where(undefined, {
    onProgress: ({ message }) => Screen.use(({ show }) => show(`${message}`)),
    handlers: { roots: () => Files.useSync(({ uri }) => ({ roots: [{ uri }] })) }
  }),
  true
)
needs<never>()(shop.where({}, { onProgress: console.log, handlers: { roots: () => ({ roots: [] }) } }), true)
needs<never>()(toolkit(session, { recover: recoverIfNotRun }), true)

// @ts-expect-error An item is a string.
void shop.buy({ item: 1 })
// @ts-expect-error The item is required.
void shop.buy()
// @ts-expect-error No such argument.
void shop.buy({ item: "tea", count: 1 })
// @ts-expect-error No such tool.
void shop.sell
// @ts-expect-error No such option.
void shop.buy({ item: "tea" }, { timeOut: 1 })
// @ts-expect-error SoldOut is not handled.
export const unhandled: Effect.Effect<Date, SessionError> = shop.buy({ item: "tea" })
// @ts-expect-error This tool does not declare SoldOut.
void shop.where().pipe(Effect.catchTag("SoldOut", () => Effect.void))

// The handlers
const Clocks = Conversations.make({ open: () => Effect.succeed(new Date()) })
const buy = () =>
  Effect.andThen(
    ToolkitServer.current,
    Effect.map(Clocks.current, ({ value }) => value)
  )
const handlers = Shop.toLayer({ buy, where: () => Files.useSync(({ uri }) => uri) })

// @ts-expect-error A handler is missing.
void Shop.toLayer({ buy })
// @ts-expect-error The tool does not declare this service.
void Shop.toLayer({ buy, where: () => Audit.useSync(String) })

// The host
const server = ToolkitServer.make({ name: "shop", toolkit: Shop })
const files = Layer.succeed(Files, { uri: "file:///" })
needs<Handlers | Files | Scope.Scope>()(SessionHost.make({ server, conversations: Clocks }), true)
export const Host: Layer.Layer<SessionHost, unknown> = Layer.provide(SessionHost.layer({ server }), [handlers, files])

// @ts-expect-error The handlers are not provided.
export const NoHandlers: Layer.Layer<SessionHost, unknown> = Layer.provide(SessionHost.layer({ server }), files)
// @ts-expect-error Files is not provided.
export const NoService: Layer.Layer<SessionHost, unknown> = Layer.provide(SessionHost.layer({ server }), handlers)

// Resources and prompts
const offered = {
  toolkit: Toolkit.empty,
  resources: [
    { uri: "a://fixed", name: "fixed", content: "text" },
    { uri: "a://files", name: "files", content: Files.useSync(({ uri }) => uri) },
    ToolkitServer.resource({
      uriTemplate: "a://{n}",
      name: "n",
      parameters: { n: Schema.Int },
      content: ({ n }) => Audit.useSync(() => n.toFixed())
    })
  ],
  prompts: [
    { name: "plain", content: () => "text" },
    ToolkitServer.prompt({
      name: "p",
      parameters: { a: Schema.String },
      completion: { a: ({ value }) => Screen.useSync(() => [value]) },
      content: ({ a }) => a
    })
  ]
}
needs<Files | Audit | Screen | Scope.Scope>()(
  SessionHost.make({ server: ToolkitServer.make({ name: "a", ...offered }) }),
  true
)

// @ts-expect-error No such parameter.
void ToolkitServer.prompt({ name: "p", parameters: { a: Schema.String }, content: ({ b }) => String(b) })
void ToolkitServer.prompt({
  name: "p",
  parameters: { a: Schema.String },
  // @ts-expect-error No such parameter to complete.
  completion: { b: () => [] },
  content: () => ""
})

// @ts-expect-error A failure is shown to the client, so its author must put it in words.
void ToolkitServer.prompt({ name: "p", content: () => Effect.fail(new SoldOut({ item: "tea" })) })

// The fake
needs<Handlers | Files | Scope.Scope>()(
  FakeServer.make({ toolkit: Shop, conversations: Clocks, protocol: "modern" }),
  true
)
needs<Files | Audit | Screen | Scope.Scope>()(FakeServer.make(offered), true)
needs<Audit | Scope.Scope>()(
  FakeServer.make({ conversations: Conversations.make({ create: () => Audit.useSync(() => {}) }) }),
  true
)
needs<Files | Scope.Scope>()(
  FakeServer.make({ tools: { a: FakeServer.tool({ run: () => Files.useSync(({ uri }) => uri) }) } }),
  true
)
needs<Scope.Scope>()(FakeServer.make({ tools: { a: FakeServer.tool({ description: "a", run: () => "a" }) } }), true)

// @ts-expect-error The handlers are not provided.
export const unprovided: Effect.Effect<unknown, unknown, Scope.Scope | Files> = FakeServer.make({ toolkit: Shop })
