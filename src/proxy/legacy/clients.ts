/**
 * The clients that have a session with this process. A loaded one takes some 10 KB, and most never come back. So those
 * that nothing can happen to are unloaded: a store has their records, or else they are kept here as a line of JSON.
 */
import { Effect, type Scope } from "effect"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { Warn } from "../../core/internal/warnings.ts"
import { stringifyJson } from "../../protocol/json.ts"
import type { HostError } from "../../server/HostError.ts"
import { fail } from "../../server/internal/failures.ts"
import { keyOf } from "../../server/internal/records/format.ts"
import type { RecordRepository } from "../../server/internal/records/repository.ts"
import type { HostedSession } from "../../server/internal/session/hostedSession.ts"
import type { Route } from "../routes.ts"
import { LegacyClient, type LegacyParts } from "./client.ts"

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

interface Loaded extends Use {
  /** The client's key in `byPrincipal`. */
  readonly principal: string
}

interface Unloaded extends Use {
  readonly principal: string | undefined
  readonly relayed: string
}

export class LegacyClients {
  private readonly parts: LegacyParts
  private readonly warn: Warn
  /** The least recently used first. */
  private readonly loaded = new Map<LegacyClient, Loaded>()
  /** The loaded clients, by the principal of their own sessions. */
  private readonly byPrincipal = new Map<string, LegacyClient>()
  /** By their records' keys, in the order in which they were unloaded. Empty if there is a store. */
  private readonly unloaded = new Map<string, Unloaded>()
  private bytes = 0
  private loadsSinceSweep = 0

  constructor(parts: LegacyParts, supervisor: Supervisor, warn: Warn) {
    this.parts = parts
    this.warn = warn
    supervisor.every(
      "client sweep",
      SWEEP_INTERVAL,
      Effect.sync(() => {
        this.sweep()
        for (const [key, each] of this.unloaded) if (this.hasExpired(each)) this.forget(this.unloaded, key)
      })
    )
  }

  get size(): number {
    return this.loaded.size + this.unloaded.size
  }

  /** The loaded clients that may use this principal's sessions. Without a principal, all of them. */
  using(principal: string | undefined): Iterable<LegacyClient> {
    if (principal === undefined || this.parts.settings.mode === "shared") return this.loaded.keys()
    const client = this.byPrincipal.get(principal)
    return client ? [client] : []
  }

  /** Whether a client that uses this principal's sessions has a stream open for what is said between calls. */
  isListening(principal: string | undefined): boolean {
    for (const client of this.using(principal)) if (client.session.requests.isListening) return true
    return false
  }

  /** The session's client, until the scope closes. */
  open(session: HostedSession, route: Route): Effect.Effect<LegacyClient, never, Scope.Scope> {
    const client = new LegacyClient(this.parts, session, route, this.noteUse)
    this.forget(this.unloaded, session.owner.record.key)
    this.remember(client)
    if (++this.loadsSinceSweep >= KEPT_LOADED) this.sweep()
    const close = Effect.sync(() => client.close(this.forgetLoaded(client) && session.hasEnded))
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
    Effect.sync(() => reason === "gone" && this.warn("unknown session", UNKNOWN_SESSION))

  private readonly noteUse = (client: LegacyClient): void => {
    if (this.forgetLoaded(client)) this.remember(client)
  }

  private remember(client: LegacyClient): void {
    const { principal, memory } = client
    const bytes = memory.size
    this.byPrincipal.set(principal, client)
    this.loaded.set(client, { usedAt: this.parts.timers.now(), bytes, principal })
    this.bytes += bytes
    if (this.isOverLimit) this.makeRoom()
  }

  /** Gives false if it was not loaded. */
  private forgetLoaded(client: LegacyClient): boolean {
    const principal = this.loaded.get(client)?.principal
    // A session may be loaded anew while its earlier client is still closing.
    if (principal !== undefined && this.byPrincipal.get(principal) === client) this.byPrincipal.delete(principal)
    return this.forget(this.loaded, client)
  }

  private forget<Key>(clients: Map<Key, Use>, key: Key): boolean {
    this.bytes -= clients.get(key)?.bytes ?? 0
    return clients.delete(key)
  }

  private get isOverLimit(): boolean {
    return this.bytes > MAX_BYTES || this.size > MAX_CLIENTS
  }

  private hasExpired({ usedAt }: Use): boolean {
    return this.parts.timers.now() - usedAt >= CLIENT_TIME_TO_LIVE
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
      this.forgetLoaded(client)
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
      this.forgetLoaded(client)
      if (!policy.isShared) {
        this.unloaded.set(key, { ...use, principal: session.principal, relayed: stringifyJson(memory.current) })
        this.bytes += use.bytes
      }
      session.close("capacity")
    }
  }
}
