import { Context, Effect } from "effect"
import { ConnectionObserver } from "../../client/internal/call/call.ts"
import type { Names } from "./names.ts"
import { renameNotification } from "./renaming.ts"

/** `fetch` and `transport()` listen to the sessions that a call uses. This makes them hear merged URIs and task ids. */
export const translating = <A, E>(server: Names, call: Effect.Effect<A, E>): Effect.Effect<A, E> =>
  Effect.withFiber(({ context }) => {
    const observe = Context.get(context, ConnectionObserver)
    if (!observe) return call
    return Effect.provideService(call, ConnectionObserver, (connection) =>
      observe(connection, (notification) => renameNotification(server, notification))
    )
  })
