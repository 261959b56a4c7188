import { Effect, Exit, Scope } from "effect"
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

/** Two replicas and a way to start more. Each has a `link` to the store, which a test can break. */
export const cluster = Effect.fnUntraced(function* (shared: Partial<SessionHost.Options> = {}, app = makeApp()) {
  const store = yield* SessionStore.makeMemory()
  const { logs, layer } = captureLogs()
  const replica = Effect.fnUntraced(function* (options: Partial<SessionHost.Options> = {}) {
    const link = { state: "up" as "up" | "down" | "hung" }
    const linked = Object.entries(store).map(([name, operation]) => [
      name,
      name === "durable" ||
        ((input: unknown) => {
          if (link.state === "up") return operation(input)
          return link.state === "hung"
            ? Effect.never
            : Effect.fail(new StoreError({ reason: "unavailable", message: "down" }))
        })
    ])
    const scope = yield* Scope.fork(yield* Effect.scope)
    const { server, conversations } = app
    const host = yield* SessionHost.make({
      server,
      conversations,
      namespace: "app",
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
  const records = (part = "records") => store.list({ space: `v1/host/${part}/app`, prefix: "", limit: 1000 })
  return { app, store, logs, replica, records, a: yield* replica(), b: yield* replica() }
})
