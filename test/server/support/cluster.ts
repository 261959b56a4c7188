import { Effect, Exit, Option, Scope } from "effect"
import { TestClock } from "effect/testing"
import { SessionStore, StoreError } from "mcp-sessions"
import { SessionHost } from "mcp-sessions/server"
import { captureLogs, makeApp, settle } from "./app.ts"
import { Wire } from "./wire.ts"

/** Moves the clock in small steps, so that what each step wakes can run. */
export const pass = Effect.fnUntraced(function* (seconds: number) {
  for (let step = 0; step < 2 * seconds; step++) yield* Effect.andThen(settle, TestClock.adjust(500))
  yield* settle
})

export const DOWN = Effect.fail(new StoreError({ reason: "unavailable", message: "down" }))

type Answer = Effect.Effect<unknown, StoreError>

/** One replica's way to the store. */
export interface Link {
  state: "up" | "down" | "hung"
  /** Sees each operation, and may give something else in its place. Of `createAndExtend` it sees the new record. */
  intercept?: ((name: string, input: { space: string; id?: string }, operation: Answer) => Answer) | undefined
}

/** Two replicas and a way to start more. Each has a `link` to the store, which a test can break. */
export const cluster = Effect.fnUntraced(function* (shared: Partial<SessionHost.Options> = {}, app = makeApp()) {
  const given = yield* Effect.serviceOption(SessionStore)
  const store = Option.isSome(given) ? given.value : yield* SessionStore.makeMemory()
  const { namespace = "app" } = shared
  const { logs, layer } = captureLogs()
  const replica = Effect.fnUntraced(function* (options: Partial<SessionHost.Options> = {}) {
    const link: Link = { state: "up" }
    const members = Object.getOwnPropertyNames(store).map((name) => [name, (store as any)[name]])
    const linked = members.map(([name, operation]) => [
      name,
      name === "durable" ||
        ((input: SessionStore.Key & { create?: SessionStore.Key }) => {
          if (link.state === "up")
            return link.intercept?.(name, input.create ?? input, operation(input)) ?? operation(input)
          return link.state === "hung" ? Effect.never : DOWN
        })
    ])
    const scope = yield* Scope.fork(yield* Effect.scope)
    const { server, conversations } = app
    const host = yield* SessionHost.make({
      server,
      conversations,
      namespace,
      drainTimeout: 0,
      ...shared,
      ...options
    }).pipe(
      Effect.provideService(SessionStore, Object.fromEntries(linked)),
      Effect.provide(layer),
      Scope.provide(scope)
    )
    return { host, link, wire: new Wire(host.fetch), stop: Scope.close(scope, Exit.void) }
  })
  const records = (part = "records") => store.list({ space: `v1/host/${part}/${namespace}`, prefix: "", limit: 1000 })
  return { app, store, logs, replica, records, a: yield* replica(), b: yield* replica() }
})
