import { Clock, Effect, Option, Result } from "effect"
import type { StoreError } from "../../../core/Errors.ts"
import type { Tracked } from "../../../core/internal/reaper/reaping.ts"
import { compareAndSwap } from "../../../core/internal/store/compareAndSwap.ts"
import { Term } from "../../../core/internal/store/renewal.ts"
import type { SessionStore } from "../../../core/SessionStore.ts"
import type { HostError } from "../../HostError.ts"
import { fail, hostError } from "../failures.ts"
import { format, type HostRecord, type Kind, keyOf } from "./format.ts"

/** One space of the store. */
export interface RecordSpace {
  readonly store: SessionStore.Service
  readonly space: string
  /** The deadline of a hold, and of a record that waits for the reaper: after it, another replica takes over. */
  readonly holdTimeToLive: number
  readonly onError: (error: StoreError) => void
}

/** How the records of one kind are kept. */
export interface RecordPolicy {
  readonly kind: Kind
  /** Absent if the host was given no store, or nothing would ever be resumed or deleted from them. */
  readonly space: RecordSpace | undefined
  /** How long a record lasts after its last sign of life. */
  readonly timeToLive: number
  /** Whether other replicas may serve them too. */
  readonly isShared: boolean
}

export type Extension = Parameters<SessionStore.Service["extend"]>[0]

/** The version under which the reaper knows a record that is in no store. */
const UNSTORED = "unstored"

export const reported = <A>(space: RecordSpace, operation: Effect.Effect<A, StoreError>): Effect.Effect<A, HostError> =>
  Effect.mapError(operation, (error) => {
    space.onError(error)
    return hostError("store")
  })

/** `isEnded` also holds for a record that a reaper has claimed. */
export const readRecord = Effect.fnUntraced(function* (space: RecordSpace, key: string) {
  const found = yield* reported(space, space.store.read({ space: space.space, id: key }))
  if (Option.isNone(found)) return yield* fail("gone")
  const { version, claimed, expired } = found.value
  const decoded = format.decode(found.value.value)
  if (Result.isSuccess(decoded)) {
    return { value: decoded.success, version, expired, isEnded: claimed || decoded.success.ended === true }
  }
  space.onError(decoded.failure)
  // A newer replica may be able to serve a newer format. None can serve a corrupt record, so its client starts anew.
  return yield* fail(decoded.failure.reason === "corrupt" ? "gone" : "store")
})

/**
 * One record, as this process last saw it. Every change is conditional on the version, and a record that has ended or
 * been claimed never comes back. So a change that succeeds also proves that the record was alive.
 */
export class StoredRecord {
  readonly policy: RecordPolicy
  /** The session id or `conversationId`. It is a secret, and only `key` reaches the store or a log. */
  readonly id: string
  readonly key: string
  /** Until when no other replica can claim this record, going by the last deadline that the store confirmed. */
  readonly term: Term
  value: HostRecord
  /** Absent until it is first saved. */
  private version: string | undefined
  /** `endedHere`: the last write to the ended record was this process's, which must hand it to the reaper. */
  private life: "alive" | "endedHere" | "endedElsewhere" = "alive"

  constructor(policy: RecordPolicy, id: string, value: HostRecord, version?: string) {
    this.policy = policy
    this.id = id
    this.key = keyOf(policy.kind, id)
    this.term = new Term(policy.timeToLive)
    this.value = value
    this.version = version
  }

  get isSaved(): boolean {
    return this.version !== undefined
  }

  get endedHere(): boolean {
    return this.life === "endedHere"
  }

  /** What the reaper needs of it, once it is saved. One that is in no store needs the reaper only for its conversation. */
  get tracked(): Tracked | undefined {
    const { key: id, policy, value } = this
    const version = !policy.space && value.conversation ? UNSTORED : this.version
    return version === undefined ? undefined : { id, value: format.encode(value), version }
  }

  /** What `extend` would ask of the store now, while the record is stored and alive. */
  get extension(): Extension | undefined {
    const { key: id, version, policy } = this
    if (!policy.space || version === undefined || this.life !== "alive") return undefined
    return { space: policy.space.space, id, version, timeToLive: policy.timeToLive }
  }

  /** Moves the deadline to one time to live after `usedAt`, or now, and catches up with what others have written. */
  extend(usedAt?: number): Effect.Effect<void, HostError> {
    return Effect.flatMap(Clock.currentTimeMillis, (now) => {
      const from = usedAt ?? now
      const timeToLive = this.policy.timeToLive - (now - from)
      const extended = this.update(false, ({ store, space }, version) =>
        version === undefined ? Effect.succeed(true) : store.extend({ space, id: this.key, version, timeToLive })
      )
      return Effect.map(extended, () => this.term.renew(from))
    })
  }

  /** `change` may run again, on a newer value. Only a caller with a hold may write `evenIfEnded`; it revives nothing. */
  save(change: (value: HostRecord) => HostRecord, { evenIfEnded = false } = {}): Effect.Effect<void, HostError> {
    if (!this.policy.space) {
      return Effect.sync(() => {
        this.value = change(this.value)
      })
    }
    const saved = this.update(evenIfEnded, ({ store, space, holdTimeToLive }, version) => {
      const value = change(this.value)
      const isEnded = this.life !== "alive" || value.ended === true
      const timeToLive = isEnded ? holdTimeToLive : this.policy.timeToLive
      const input = { space, id: this.key, value: format.encode(value), timeToLive }
      return Effect.map(version === undefined ? store.create(input) : store.write({ ...input, version }), (written) => {
        if (Option.isNone(written)) return false
        this.value = value
        this.version = written.value
        this.life = isEnded ? "endedHere" : "alive"
        return true
      })
    })
    return Effect.flatMap(Clock.currentTimeMillis, (now) => Effect.map(saved, () => this.term.renew(now)))
  }

  /** Runs a conditional operation, and after each conflict reads the record and tries again. */
  private update(
    evenIfEnded: boolean,
    operation: (space: RecordSpace, version: string | undefined) => Effect.Effect<boolean, StoreError>
  ): Effect.Effect<void, HostError> {
    const { space } = this.policy
    if (!space) return Effect.void
    const attempt = Effect.gen({ self: this }, function* () {
      if (this.life !== "alive" && !evenIfEnded) return yield* fail("gone")
      const { version } = this
      if (yield* reported(space, operation(space, version))) return Option.void
      const current = yield* readRecord(space, this.key)
      // If another fiber of this process has written meanwhile, what it wrote is newer than what was read.
      if (this.version === version) {
        this.value = current.value
        this.version = current.version
        this.life = current.isEnded ? "endedElsewhere" : "alive"
      }
      return Option.none()
    })
    return Effect.flatMap(compareAndSwap(attempt), (done) => (Option.isSome(done) ? Effect.void : fail("store")))
  }
}
