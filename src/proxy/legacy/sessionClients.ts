/**
 * The clients that have a session with this process. A loaded one takes some 10 KB, and most never come back. So those
 * that nothing can happen to are unloaded: a store has their records, or else they are kept here as a line of JSON.
 */
import { Effect, type Scope } from "effect"
import { stringifyJson } from "../../protocol/json.ts"
import type { HostError } from "../../server/HostError.ts"
import { fail } from "../../server/internal/failures.ts"
import { keyOf } from "../../server/internal/records/format.ts"
import type { RecordRepository } from "../../server/internal/records/repository.ts"
import type { HostedSession } from "../../server/internal/session/hostedSession.ts"
import type { Upstream } from "../upstream.ts"
import { SessionClient } from "./sessionClient.ts"

export const MAX_CLIENTS = 100_000
export const CLIENT_TIME_TO_LIVE = 7 * 24 * 60 * 60_000
/** For what is remembered of all of them: their handshakes and subscriptions. */
const MAX_BYTES = 64 * 1024 * 1024

/** This many of the latest to be used stay loaded. A sweep runs whenever as many again have been loaded. */
const KEPT_LOADED = 200
const SWEEP_INTERVAL = 60_000

const UNKNOWN_SESSION =
  "A client has named a session that has ended, and was told 404. Sessions outlive a restart of the proxy only with --store."

interface Use {
  readonly usedAt: number
  readonly bytes: number
}

interface Unloaded extends Use {
  readonly principal: string | undefined
  readonly relayed: string
}

export class SessionClients {
  private readonly upstream: Upstream
  /** The least recently used first. */
  private readonly loaded = new Map<SessionClient, Use>()
  /** By their records' keys, in the order in which they were unloaded. Empty if there is a store. */
  private readonly unloaded = new Map<string, Unloaded>()
  private bytes = 0
  private loadsSinceSweep = 0

  constructor(upstream: Upstream) {
    this.upstream = upstream
    upstream.supervisor.every(
      "client sweep",
      SWEEP_INTERVAL,
      Effect.sync(() => {
        this.sweep()
        for (const [key, each] of this.unloaded) if (this.hasExpired(each)) this.forget(this.unloaded, key)
      })
    )
  }

  /** Those that can be sent something. */
  get all(): Iterable<SessionClient> {
    return this.loaded.keys()
  }

  get size(): number {
    return this.loaded.size + this.unloaded.size
  }

  /** Whether a client that uses this principal's sessions has a stream open for what is said between calls. */
  isListening(principal: string | undefined): boolean {
    for (const client of this.all) if (client.uses(principal) && client.session.requests.isListening) return true
    return false
  }

  /** The session's client, until the scope closes. */
  open(session: HostedSession): Effect.Effect<SessionClient, never, Scope.Scope> {
    const client = new SessionClient(this.upstream, session, this.noteUse)
    this.forget(this.unloaded, session.owner.record.key)
    this.remember(client)
    if (++this.loadsSinceSweep >= KEPT_LOADED) this.sweep()
    const close = Effect.sync(() => client.close(this.forget(this.loaded, client) && session.hasEnded))
    return Effect.as(
      Effect.addFinalizer(() => close),
      client
    )
  }

  /** The host's records, among which it then also finds the clients that were unloaded here. */
  within(records: RecordRepository): RecordRepository {
    const load: RecordRepository["load"] = (kind, id, principal) => {
      const found = this.unloaded.get(keyOf(kind, id))
      if (!found) return Effect.tapError(records.load(kind, id, principal), this.warnIfUnknown)
      if (found.principal !== principal || this.hasExpired(found)) return fail("gone")
      return Effect.succeed(records.draft(kind, id, { principal, handshake: {}, relayed: found.relayed }))
    }
    return { ...records, load }
  }

  private readonly warnIfUnknown = ({ reason }: HostError): Effect.Effect<void> =>
    Effect.sync(() => reason === "gone" && this.upstream.warn("unknown session", UNKNOWN_SESSION))

  private readonly noteUse = (client: SessionClient): void => {
    if (this.forget(this.loaded, client)) this.remember(client)
  }

  private remember(client: SessionClient): void {
    const bytes = client.memory.size
    this.loaded.set(client, { usedAt: this.upstream.timers.now(), bytes })
    this.bytes += bytes
    if (this.isOverLimit) this.makeRoom()
  }

  private forget<Key>(clients: Map<Key, Use>, key: Key): boolean {
    this.bytes -= clients.get(key)?.bytes ?? 0
    return clients.delete(key)
  }

  private get isOverLimit(): boolean {
    return this.bytes > MAX_BYTES || this.size > MAX_CLIENTS
  }

  private hasExpired({ usedAt }: Use): boolean {
    return this.upstream.timers.now() - usedAt >= CLIENT_TIME_TO_LIVE
  }

  /** Ends the sessions of the oldest. With a store, that only unloads them. */
  private makeRoom(): void {
    for (const key of this.unloaded.keys()) {
      if (!this.isOverLimit) return
      this.forget(this.unloaded, key)
    }
    for (const client of this.loaded.keys()) {
      if (!this.isOverLimit) return
      if (!client.session.isIdle) continue
      this.forget(this.loaded, client)
      client.session.close("capacity")
      client.close(client.session.hasEnded)
    }
  }

  private sweep(): void {
    this.loadsSinceSweep = 0
    for (const [client, use] of [...this.loaded].slice(0, -KEPT_LOADED)) {
      if (!client.canBeUnloaded) continue
      const { session, memory } = client
      const { key, policy } = session.owner.record
      this.forget(this.loaded, client)
      if (!policy.isShared) {
        this.unloaded.set(key, { ...use, principal: session.principal, relayed: stringifyJson(memory.current) })
        this.bytes += use.bytes
      }
      session.close("capacity")
    }
  }
}
