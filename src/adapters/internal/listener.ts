/**
 * Passes a session's notifications to one client.
 *
 * Reading them holds the session, and many frameworks never close their clients. So they are read only while the
 * client has a request in flight, and for a moment after it: a forgotten client then keeps no session from eviction.
 */
import { Effect, Stream } from "effect"
import type { Session } from "../../client/Session.ts"
import type { Params } from "../../transport/internal/messages.ts"
import { envelope, type Run } from "./bridge.ts"

/** A server may announce a change after the reply to the call that made it, as the two travel on different streams. */
const LINGER = 500

export class Listener {
  private readonly send: (message: Params) => void
  private requests = 0
  private recent = false
  private reading: AbortController | undefined
  private closed = false

  constructor(send: (message: Params) => void) {
    this.send = send
  }

  /** Listens beside a request. That has already begun, so it is the one to open the session, with its handlers. */
  during<A>(request: Promise<A>, session: Session, run: Run): Promise<A> {
    this.requests++
    if (!this.reading && !this.closed) this.read(session, run)
    return request.finally(() => {
      this.requests--
      this.recent = true
    })
  }

  close(): void {
    this.closed = true
    this.reading?.abort()
  }

  private read(session: Session, run: Run): void {
    const passed = Stream.runForEach(session.notifications, ({ method, params }) =>
      Effect.sync(() => this.send(envelope(params ? { method, params } : { method })))
    )
    const quiet = Effect.sync(() => {
      this.recent = false
    }).pipe(Effect.andThen(Effect.sleep(LINGER)), Effect.repeat({ while: () => this.requests > 0 || this.recent }))
    const stopped = Effect.sync(() => {
      this.reading = undefined
    })
    this.reading = new AbortController()
    // Whatever fails here fails the request too, and is reported there.
    run(Effect.ensuring(Effect.ignore(Effect.raceFirst(passed, quiet)), stopped), this.reading.signal).catch(() => {})
  }
}
