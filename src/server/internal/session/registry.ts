import { randomUUID } from "node:crypto"
import type { Transport } from "@modelcontextprotocol/server"
import { Effect, Scope } from "effect"
import type { PoolClosed, PoolExhausted } from "../../../core/Errors.ts"
import { Leases, type Stats } from "../../../core/internal/lease/leases.ts"
import { Places } from "../../../core/internal/limits/places.ts"
import type { HostSession } from "../../Events.ts"
import { HostError } from "../../HostError.ts"
import type { Backend } from "../backend/backend.ts"
import type { HostParts } from "../conversation/owner.ts"
import { fail, hostError } from "../failures.ts"
import type { ModernPost } from "../http/readRequest.ts"
import type { RoundTrip } from "../http/roundTrip.ts"
import type { Kind } from "../records/format.ts"
import type { StoredRecord } from "../records/storedRecord.ts"
import type { Settings } from "../settings.ts"
import { HostedSession } from "./hostedSession.ts"
import { Quota } from "./quota.ts"
import { RequestSlots } from "./requestSlots.ts"
import { leasedSlot, type Slot } from "./slot.ts"
import { type Loaded, snapshotOf } from "./snapshot.ts"

/** The scope closes after the session has, once its last use has ended. */
type Opening = Effect.Effect<Backend, HostError, Scope.Scope>

/** Opens the backend of a session, for each way in which a client reaches the host. */
export interface BackendFactory {
  /** For a session or a stateless POST, up to revision 2025-11-25. */
  readonly legacyHttp: (session: HostedSession) => Opening
  /** For one POST of revision 2026-07-28. */
  readonly modernHttp: (session: HostedSession, http: RoundTrip, post: ModernPost) => Opening
  /** For a transport given to `connect`, whose first requests choose the era. */
  readonly transport: (session: HostedSession, wire: Transport) => Opening
}

export interface OpenOptions {
  readonly kind: Kind
  readonly principal: string | undefined
  /** Set for a request about a task. These are counted apart, or a principal at its limit could not cancel its tasks. */
  readonly isAboutTask?: boolean
  /** Builds the session's backend. Its scope closes after the session has, once the last use has ended. */
  readonly open: (session: HostedSession) => Effect.Effect<Backend | undefined, HostError, Scope.Scope>
}

export interface SessionRegistry {
  readonly stats: () => Stats
  /** Each session that has a place, oldest first. */
  readonly snapshot: () => ReadonlyArray<HostSession>
  /** The session's `beginUse`, for a request of its client. */
  readonly beginUse: (session: HostedSession) => () => void
  /** A new session, in use until the scope closes. */
  readonly create: (options: OpenOptions) => Effect.Effect<HostedSession, HostError, Scope.Scope>
  /**
   * A session that is loaded or in a durable store, in use until the scope closes. Unknown, expired and foreign ids all
   * fail as `gone`, and none of them takes a place or counts as use.
   */
  readonly use: (id: string, options: OpenOptions) => Effect.Effect<HostedSession, HostError, Scope.Scope>
  /** `use`, without counting as use. The session may close at any time. */
  readonly peekOrLoad: (id: string, options: OpenOptions) => Effect.Effect<HostedSession, HostError>
  /** A session that takes no new requests, while shutdown waits for those that it has. */
  readonly findDraining: (id: string, options: OpenOptions) => HostedSession | undefined
}

const ifOwned = (session: HostedSession | undefined, { kind, principal }: OpenOptions): HostedSession | undefined =>
  session?.owner.record.policy.kind === kind && session.principal === principal ? session : undefined

const toHostError = (error: HostError | PoolClosed | PoolExhausted): HostError =>
  error instanceof HostError ? error : hostError(error._tag === "PoolClosed" ? "shutdown" : "capacity")

/** The sessions loaded in this process: at most `capacity`, each until it has been idle for `idleTimeToLive`. */
export const makeSessionRegistry = Effect.fnUntraced(function* (
  settings: Pick<Settings, "name" | "capacity" | "idleTimeToLive" | "drainTimeout" | "maxSessionsPerPrincipal">,
  host: HostParts,
  onChange?: (stats: Stats) => void
): Effect.fn.Return<SessionRegistry, never, Scope.Scope> {
  const now = (): number => host.supervisor.clock.currentTimeMillisUnsafe()
  const [sessionQuota, taskRequestQuota] = [new Quota(settings, host), new Quota(settings, host)]
  const quotaOf = ({ isAboutTask }: OpenOptions): Quota => (isAboutTask ? taskRequestQuota : sessionQuota)
  const loaded = new Map<HostedSession, Loaded>()
  const draining = new Map<string, HostedSession>()
  let generations = 0
  const places = new Places(settings.capacity)
  const stats = (): Stats => {
    const { open, busy, idle, waiting } = leases.stats
    return { open: open + requests.busy, busy: busy + requests.busy, idle, waiting }
  }
  const requests = new RequestSlots(places, host.supervisor, settings.drainTimeout, () => onChange?.(stats()))
  const leases: Leases<string, HostedSession, HostError> = yield* Leases.make<string, HostedSession, HostError>(
    {
      ...settings,
      acquireTimeout: 0,
      maxWaiters: Infinity,
      maxLifetime: undefined,
      evictable: ({ owner }) => owner.isEvictable,
      onRetire: (session, reason) => reason === "shutdown" && draining.set(session.owner.record.id, session),
      onChange: () => onChange?.(stats())
    },
    places
  )
  yield* Effect.addFinalizer(() => Effect.all([leases.shutdown, requests.shutdown], { concurrency: "unbounded" }))

  const beginUse: SessionRegistry["beginUse"] = (session) => {
    const times = loaded.get(session)
    const endUse = session.beginUse()
    if (times) times.lastUsedAt = now()
    return () => {
      if (times) times.lastUsedAt = now()
      endUse()
    }
  }

  /** The use begins when this is called, so that the session cannot be evicted before the effect runs. The effect must run next. */
  const useInScope = (session: HostedSession): Effect.Effect<HostedSession, never, Scope.Scope> => {
    const endUse = Effect.sync(beginUse(session))
    return Effect.flatMap(Effect.scope, (scope) => Effect.as(Scope.addFinalizer(scope, endUse), session))
  }

  const open = Effect.fnUntraced(function* (record: StoredRecord, options: OpenOptions, slot: Slot) {
    const resumed = record.isSaved
    const quota = quotaOf(options)
    const seat = quota.seatOf(record)
    const session: HostedSession = new HostedSession(record, host, {
      borrow: () => {
        const giveBack = slot.retain()
        if (!giveBack || !seat) return giveBack
        const release = quota.claim(seat)
        return () => {
          release()
          giveBack()
        }
      },
      vacate: (reason) => {
        if (seat) quota.vacate(seat, session, reason)
        slot.retire(reason)
        draining.delete(record.id)
      }
    })
    if (seat) quota.occupy(seat, session)
    const listing: Loaded = { slot, generation: ++generations, isOpen: false, openedAt: now(), lastUsedAt: now() }
    loaded.set(session, listing)
    // Added first, so that it runs last: a session is listed for as long as it has its place.
    yield* Effect.addFinalizer(() => Effect.sync(() => loaded.delete(session)))
    // Added last, so that it runs first: callers get their answer before their backend is closed.
    // The place is kept until the conversation's value has closed, so that `capacity` bounds the values too.
    const close = Effect.sync(() => {
      session.close(slot.reason ?? "closed")
      session.stopTasks()
    })
    const closeWithSlot = Effect.addFinalizer(() => Effect.andThen(close, session.valueClosed))
    session.markOpen(yield* Effect.ensuring(options.open(session), closeWithSlot), resumed)
    listing.isOpen = true
    return session
  })

  /**
   * Gives the record's session a place, unless another caller just has, and keeps it there while `take` runs. The quota
   * is asked first, so that a caller whom it refuses evicts nobody.
   */
  const load = <R>(
    record: StoredRecord,
    options: OpenOptions,
    take: (session: HostedSession) => Effect.Effect<HostedSession, never, R>
  ): Effect.Effect<HostedSession, HostError, R> =>
    quotaOf(options).during(
      record,
      options.kind === "request"
        ? requests.use((slot) => open(record, options, slot), take)
        : Effect.mapError(
            leases.use(record.id, (generation) => open(record, options, leasedSlot(leases, generation)), take),
            toHostError
          )
    )

  const fromStore = (id: string, { kind, principal }: OpenOptions): Effect.Effect<StoredRecord, HostError> =>
    leases.isShutdown ? fail("shutdown") : host.records.load(kind, id, principal)

  return {
    stats,
    snapshot: () => Array.from(loaded, ([session, listing]) => snapshotOf(session, listing)),
    beginUse,
    create: (options) =>
      Effect.suspend(() => {
        const { kind, principal } = options
        return load(host.records.draft(kind, randomUUID(), { principal }), options, useInScope)
      }),
    use: (id, options) =>
      Effect.suspend(() => {
        const session = ifOwned(leases.peek(id), options)
        if (session) return useInScope(session)
        return Effect.flatMap(fromStore(id, options), (record) => load(record, options, useInScope))
      }),
    peekOrLoad: (id, options) =>
      Effect.suspend(() => {
        const session = ifOwned(leases.peek(id), options)
        if (!session) return Effect.flatMap(fromStore(id, options), (record) => load(record, options, Effect.succeed))
        if (!session.owner.record.policy.isShared) return Effect.succeed(session)
        // Another replica may have ended it. A store that is away proves nothing.
        return Effect.matchEffect(fromStore(id, options), {
          onSuccess: () => Effect.succeed(session),
          onFailure: (error) => (error.reason === "store" ? Effect.succeed(session) : Effect.fail(error))
        })
      }),
    findDraining: (id, options) => ifOwned(draining.get(id), options)
  }
})
