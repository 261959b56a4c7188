import { Effect, type Scope } from "effect"
import { type BorrowError, type Generation, Leases, type Stats } from "../../core/internal/lease/leases.ts"
import { Places } from "../../core/internal/limits/places.ts"
import { HostError } from "../HostError.ts"
import { fail, hostError } from "./failures.ts"
import { Quota } from "./quota.ts"
import { Resident } from "./resident.ts"
import type { Ledger } from "./state/ledger.ts"
import type { Kind } from "./state/records.ts"
import { Tenant } from "./state/tenant.ts"

/** Builds what serves a resident. Its scope closes after the resident has, when the last call has left. */
export type Open<A> = (resident: Resident<A>) => Effect.Effect<A, HostError, Scope.Scope>

export interface Arrival<A> {
  readonly kind: Kind
  readonly principal: string | undefined
  readonly open: Open<A>
}

type Run<A, B, E> = (resident: Resident<A>) => Effect.Effect<B, E>

const toHostError = (error: HostError | BorrowError): HostError =>
  error instanceof HostError ? error : hostError(error._tag === "PoolClosed" ? "shutdown" : "capacity")

const ifOwned = <A>(resident: Resident<A> | undefined, { kind, principal }: Arrival<A>): Resident<A> | undefined =>
  resident?.tenant.kind === kind && resident.tenant.principal === principal ? resident : undefined

/** The tenants loaded in this process: at most `capacity`, each until it has been idle for `idleTimeToLive`. */
export class Residents<A> {
  private readonly ledger: Ledger
  private readonly leases: Leases<string, Resident<A>, HostError>
  private readonly quota: Quota
  /** Those whose calls shutdown is waiting for, by id. */
  private readonly draining = new Map<string, Resident<A>>()

  private constructor(ledger: Ledger, leases: Leases<string, Resident<A>, HostError>) {
    this.ledger = ledger
    this.leases = leases
    this.quota = new Quota(ledger.settings.maxSessionsPerPrincipal)
  }

  static make<A>(ledger: Ledger, onChange?: (stats: Stats) => void): Effect.Effect<Residents<A>, never, Scope.Scope> {
    const { name, capacity, idleTimeToLive, drainTimeout } = ledger.settings
    let self: Residents<A> | undefined
    const leases = Leases.make<string, Resident<A>, HostError>(
      {
        name,
        idleTimeToLive,
        drainTimeout,
        acquireTimeout: 0,
        maxWaiters: Infinity,
        maxLifetime: undefined,
        evictable: ({ tenant }) => tenant.isSpare,
        onRetire: (resident, reason) => reason === "shutdown" && self?.draining.set(resident.tenant.id, resident),
        onChange: () => self && onChange?.(self.stats)
      },
      new Places(capacity)
    )
    return Effect.map(leases, (leases) => {
      self = new Residents(ledger, leases)
      return self
    })
  }

  get stats(): Stats {
    return this.leases.stats
  }

  /** Admits a new tenant, and runs its first call. */
  admit<B, E>({ kind, principal, open }: Arrival<A>, run: Run<A, B, E>): Effect.Effect<B, E | HostError> {
    return Effect.suspend(() => this.enter(Tenant.draft(this.ledger, kind, principal), open, run))
  }

  /**
   * Runs a call on a tenant that is here or in a durable store. Unknown, expired and foreign ids are all `gone`, and
   * none of them takes a place or counts as use.
   */
  visit<B, E>(id: string, arrival: Arrival<A>, run: Run<A, B, E>): Effect.Effect<B, E | HostError> {
    return Effect.suspend(() => {
      const { kind, principal, open } = arrival
      const resident = this.peek(id, arrival)
      if (resident) return resident.busy(run(resident))
      if (this.leases.isShutdown) return fail("shutdown")
      return Effect.flatMap(this.ledger.load(kind, id, principal), (row) =>
        this.enter(new Tenant(this.ledger, kind, id, row), open, run)
      )
    })
  }

  /** `visit`, without counting as use. */
  find(id: string, arrival: Arrival<A>): Effect.Effect<Resident<A>, HostError> {
    return Effect.suspend(() => {
      const resident = this.peek(id, arrival)
      if (resident && !resident.tenant.shared) return Effect.succeed(resident)
      if (this.leases.isShutdown) return fail("shutdown")
      const { kind, principal, open } = arrival
      const stored = this.ledger.load(kind, id, principal)
      if (!resident) {
        return Effect.flatMap(stored, (row) => {
          const tenant = new Tenant(this.ledger, kind, id, row)
          return this.lease(
            id,
            (generation) => this.open(tenant, generation, open),
            (loaded) => Effect.sync(() => Object.assign(loaded, { isNew: false }))
          )
        })
      }
      return Effect.matchEffect(stored, {
        onSuccess: () => Effect.succeed(resident),
        onFailure: (error) => (error.reason === "store" ? Effect.succeed(resident) : Effect.fail(error))
      })
    })
  }

  /** A resident that takes no new calls, while shutdown waits for those that it has. */
  findDraining(id: string, arrival: Arrival<A>): Resident<A> | undefined {
    return ifOwned(this.draining.get(id), arrival)
  }

  private peek(id: string, arrival: Arrival<A>): Resident<A> | undefined {
    return ifOwned(this.leases.peek(id), arrival)
  }

  private enter<B, E>(tenant: Tenant, open: Open<A>, run: Run<A, B, E>): Effect.Effect<B, E | HostError> {
    return this.lease(
      tenant.id,
      (generation) => this.open(tenant, generation, open),
      (resident) => resident.counted(run(resident))
    )
  }

  private lease<B, E>(
    id: string,
    open: (generation: Generation<string>) => Effect.Effect<Resident<A>, HostError, Scope.Scope>,
    run: Run<A, B, E>
  ): Effect.Effect<B, E | HostError> {
    // `run` may fail with a pool's refusal of its own, which must not be taken for ours.
    const call = this.leases.use(id, open, (resident) => Effect.exit(run(resident)))
    return Effect.matchEffect(call, {
      onSuccess: (exit) => exit,
      onFailure: (error) => Effect.fail(toHostError(error))
    })
  }

  private open(
    tenant: Tenant,
    generation: Generation<string>,
    open: Open<A>
  ): Effect.Effect<Resident<A>, HostError, Scope.Scope> {
    const { telemetry } = this.ledger
    const resumed = tenant.row.isSaved
    let announced = false
    const resident: Resident<A> = new Resident(tenant, {
      // One that is closing has no place left to borrow. Its calls go on, for as long as it drains.
      borrow: (effect) =>
        Effect.suspend(() => {
          if (this.leases.peek(tenant.id) !== resident) return effect
          this.quota.touch(resident)
          return this.lease(
            tenant.id,
            () => fail("capacity"),
            () => effect
          )
        }),
      vacate: (reason) => {
        this.quota.leave(resident)
        this.leases.invalidate(tenant.id, generation.generation, reason)
        this.draining.delete(tenant.id)
        if (announced) telemetry.closed(tenant, reason)
      }
    })
    return Effect.gen({ self: this }, function* () {
      if (!this.quota.admit(resident)) return yield* fail("capacity")
      const close = Effect.sync(() => resident.close(generation.reason ?? "closed"))
      // Added last, so that it runs first: callers get their answer before their server is closed.
      resident.value = yield* Effect.ensuring(
        open(resident),
        Effect.addFinalizer(() => close)
      )
      announced = true
      telemetry.opened(tenant, resumed)
      return resident
    })
  }
}
