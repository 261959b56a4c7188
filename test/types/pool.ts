/** What a pool's callbacks require is in its type. `types.test.ts` type-checks this file. */
import { Config, Effect, Layer, type Scope } from "effect"
import { type Endpoint, SessionPool } from "mcp-sessions"
import { Audit, Files, needs, Screen } from "./services.ts"

declare const endpoint: Endpoint
declare const named: SessionPool.Options<Files>

export const inPlace = SessionPool.make({
  endpoint,
  onLost: "fail",
  onOpen: ({ identity }) => Screen.use(({ show }) => show(`${identity.principal}`)),
  handlers: {
    elicitation: ({ params }) =>
      Audit.useSync(({ allows }) => ({ action: allows(params.message) ? "accept" : "cancel" })),
    roots: () => Files.useSync(({ uri }) => ({ roots: [{ uri }] }))
  }
})
needs<Screen | Audit | Files | Scope.Scope>()(inPlace, true)
needs<Files | Scope.Scope>()(SessionPool.make(named), true)
needs<Scope.Scope>()(SessionPool.make({ endpoint }), true)

const meta = () => Files.useSync(({ uri }) => ({ uri }))
needs<Files>()(Effect.scoped(Layer.build(SessionPool.layer({ endpoint, meta }))), true)
needs<Files>()(Effect.scoped(Layer.build(SessionPool.layerConfig({ endpoint, meta, name: Config.String("A") }))), true)

// What a call inside a callback requires, the pool requires too.
export const nested = SessionPool.make({
  endpoint,
  onOpen: ({ session }) => session.ping({ onProgress: () => Screen })
})
needs<Screen | Scope.Scope>()(nested, true)

// @ts-expect-error Not a number.
void SessionPool.layer({ endpoint, capacity: "many" })
// @ts-expect-error No endpoint.
void SessionPool.layer({ capacity: 1 })
// @ts-expect-error Only `layerConfig` takes a `Config`.
void SessionPool.layer({ endpoint, capacity: Config.Int("CAPACITY") })
