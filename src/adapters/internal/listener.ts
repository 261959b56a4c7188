/**
 * Passes a session's notifications to one client.
 *
 * It overhears the sessions that the client's requests use, and never takes one itself. It would otherwise open
 * sessions without the client's handlers and headers, meet a loss in place of a call, and delay eviction. Many
 * frameworks never close their clients, so it lets go a moment after the last request.
 */
import { AsyncResource } from "node:async_hooks"
import { Effect } from "effect"
import { ConnectionObserver } from "../../client/internal/call/call.ts"
import type { Connection } from "../../client/internal/connection/connection.ts"
import { watchNotifications } from "../../client/internal/connection/listen.ts"
import type { Timer } from "../../core/internal/timers.ts"
import type { Params } from "../../protocol/messages.ts"
import { envelope } from "./bridge.ts"

/** A server may announce a change after the reply to the call that made it, as the two travel on different streams. */
const LINGER = 500

interface Watch {
  readonly stop: () => void
  requests: number
  timer?: Timer
}

export class Listener {
  private readonly send: (message: Params) => void
  private readonly watches = new Map<Connection, Watch>()
  private closed = false

  constructor(send: (message: Params) => void) {
    this.send = send
  }

  /** Listens beside a request. */
  during<A>(request: Effect.Effect<A>): Effect.Effect<A> {
    const used: Array<Connection> = []
    const overheard = Effect.provideService(request, ConnectionObserver, (connection) => {
      used.push(connection)
      this.join(connection)
    })
    return Effect.ensuring(
      overheard,
      Effect.sync(() => {
        for (const connection of used) this.leave(connection)
      })
    )
  }

  close(): void {
    this.closed = true
    for (const connection of this.watches.keys()) this.drop(connection)
  }

  private join(connection: Connection): void {
    if (this.closed) return
    const entry = this.watches.get(connection) ?? { stop: watchNotifications(connection, this.watcher()), requests: 0 }
    this.watches.set(connection, entry)
    connection.timers.clear(entry.timer)
    entry.requests++
  }

  private leave(connection: Connection): void {
    const entry = this.watches.get(connection)
    if (entry && --entry.requests === 0)
      entry.timer = connection.timers.after(LINGER, () => this.drop(connection), true)
  }

  private drop(connection: Connection): void {
    const entry = this.watches.get(connection)
    this.watches.delete(connection)
    connection.timers.clear(entry?.timer)
    entry?.stop()
  }

  /** Bound, because a socket has the `AsyncLocalStorage` of whoever opened it, and the client may answer with a call. */
  private watcher(): Parameters<typeof watchNotifications>[1] {
    return AsyncResource.bind(({ method, params }) => this.send(envelope(params ? { method, params } : { method })))
  }
}
