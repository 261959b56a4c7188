/** The clients that have a session in this process, within a bound on what is remembered of them. */
import { Effect, type Scope } from "effect"
import type { HostedSession } from "../../server/internal/session/hostedSession.ts"
import type { Upstream } from "../upstream.ts"
import { SessionClient } from "./sessionClient.ts"

/** For handshakes and subscriptions together. The host bounds the number of clients. */
const MAX_BYTES = 64 * 1024 * 1024

export class SessionClients {
  private readonly upstream: Upstream
  /** The size of each when it was last used, the least recently used first. */
  private readonly sizes = new Map<SessionClient, number>()
  private bytes = 0

  constructor(upstream: Upstream) {
    this.upstream = upstream
  }

  get all(): Iterable<SessionClient> {
    return this.sizes.keys()
  }

  get size(): number {
    return this.sizes.size
  }

  /** The session's client, until the scope closes. */
  open(session: HostedSession): Effect.Effect<SessionClient, never, Scope.Scope> {
    const client = new SessionClient(this.upstream, session, this.noteUse)
    const close = Effect.sync(() => {
      this.forget(client)
      client.close(session.hasEnded)
    })
    this.sizes.set(client, 0)
    return Effect.as(
      Effect.addFinalizer(() => close),
      client
    )
  }

  private readonly noteUse = (client: SessionClient): void => {
    if (!this.forget(client)) return
    this.sizes.set(client, client.memory.size)
    this.bytes += client.memory.size
    for (const oldest of this.sizes.keys()) {
      if (this.bytes <= MAX_BYTES) return
      if (!oldest.session.isIdle) continue
      this.forget(oldest)
      oldest.session.close("capacity")
    }
  }

  private forget(client: SessionClient): boolean {
    this.bytes -= this.sizes.get(client) ?? 0
    return this.sizes.delete(client)
  }
}
