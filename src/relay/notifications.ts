/**
 * Passes a session's notifications to one client.
 *
 * It watches the sessions that the client's requests use, and never borrows one itself. It would otherwise open
 * sessions without the client's handlers and headers, meet a loss in place of a call, and delay eviction. Many
 * frameworks never close their clients, so it lets go a moment after the last request.
 */

import { AsyncResource } from "node:async_hooks"
import type { JSONRPCMessage } from "@modelcontextprotocol/server"
import { Context, Effect, flow, identity } from "effect"
import { Interceptor } from "../client/internal/call/model.ts"
import { type Translate, Translation } from "../client/internal/call/relaying.ts"
import type { Connection } from "../client/internal/connection/connection.ts"
import { listenerOf } from "../client/internal/listening/listener.ts"
import type { Session } from "../client/Session.ts"
import type { Timer } from "../core/internal/timers.ts"

/** A server may announce a change after the reply to the call that made it, as the two travel on different streams. */
const LINGER = 500

interface Watch {
  readonly stop: () => void
  requests: number
  timer?: Timer
}

export const asMessage = ({ method, params }: Session.Notification): JSONRPCMessage => ({
  jsonrpc: "2.0",
  method,
  ...(params && { params })
})

/** Gives a function that runs a request, and meanwhile sends on the notifications of the sessions that it uses. */
export const relayNotifications = (send: (notification: Session.Notification) => void) => {
  const watches = new Map<Connection, Watch>()

  /** Gives the function that leaves again. */
  const join = (connection: Connection, translate: Translate = identity): (() => void) => {
    const { timers } = connection
    // Bound, because a socket has the `AsyncLocalStorage` of whoever opened it, and the client may answer with a call.
    const watch = watches.get(connection) ?? {
      stop: listenerOf(connection).watch(AsyncResource.bind(flow(translate, send))),
      requests: 0
    }
    watches.set(connection, watch)
    timers.clear(watch.timer)
    watch.requests++
    return () => {
      if (--watch.requests === 0)
        watch.timer = timers.after(LINGER, () => watches.delete(connection) && watch.stop(), true)
    }
  }

  return <A>(request: Effect.Effect<A>, onSession: (connection: Connection) => void): Effect.Effect<A> => {
    let leaves: Array<() => void> | undefined = []
    const observed = Effect.provideService(request, Interceptor, {
      intercept: ({ call, connection }, proceed) => {
        onSession(connection)
        // A hub's slow list goes on after its request has ended.
        leaves?.push(join(connection, Context.get(call.services, Translation)))
        return proceed()
      }
    })
    return Effect.ensuring(
      observed,
      Effect.sync(() => {
        leaves?.forEach((leave) => leave())
        leaves = undefined
      })
    )
  }
}
