import { randomUUID } from "node:crypto"
import { Effect, Fiber, Scope, Semaphore } from "effect"
import { untilLapsed } from "../../../core/internal/store/renewal.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { Conversation } from "../../Conversations.ts"
import type { HostError } from "../../HostError.ts"
import { fail, hostError, whenAborted } from "../failures.ts"
import type { Heartbeat } from "../records/heartbeat.ts"
import type { RecordRepository } from "../records/repository.ts"
import type { StoredRecord } from "../records/storedRecord.ts"
import type { Telemetry } from "../telemetry.ts"
import { type CreateConversation, conversationOf } from "./creation.ts"

/** Code that works on a conversation. */
export interface Handler<A, E> {
  /** A turn waits for earlier turns, on every replica. */
  readonly isTurn: boolean
  readonly run: (conversation: Conversation, signal: AbortSignal) => Effect.Effect<A, E>
}

/** The parts of a host that all its sessions share. */
export interface HostParts {
  readonly records: RecordRepository
  readonly createConversation: CreateConversation
  readonly supervisor: Supervisor
  readonly telemetry: Pick<Telemetry, "opened" | "closed" | "measure">
}

/** Runs `effect` while it has the only permit of `lock`. `signal` ends the wait, but not the effect. */
const exclusively = <A, E>(lock: Semaphore.Semaphore, signal: AbortSignal, effect: Effect.Effect<A, E>) =>
  Effect.scopedWith((scope) =>
    Effect.andThen(Effect.raceFirst(Scope.provide(lock.takeScoped(1), scope), whenAborted(signal)), effect)
  )

/**
 * The record that a conversation belongs to, while it is loaded in this process. Once closed, it must gain no handler.
 * When the last one has settled the record goes to the reaper, unless it lives on in a durable store.
 */
export class ConversationOwner {
  readonly record: StoredRecord
  /** Present only with a durable store. */
  readonly heartbeat: Heartbeat | undefined
  private readonly host: HostParts
  private readonly turnLock = Semaphore.makeUnsafe(1)
  private readonly createLock = Semaphore.makeUnsafe(1)
  /** Names this object in its holds. */
  private readonly holder = randomUUID()
  private handlers = 0
  private isClosed = false

  /** `onLost` is called if the record turns out to have ended on another replica. */
  constructor(record: StoredRecord, host: HostParts, onLost: () => void) {
    this.record = record
    this.host = host
    this.heartbeat = host.records.heartbeat(record, onLost)
  }

  /** Whether closing it in this process would lose nothing. */
  get isEvictable(): boolean {
    return this.record.policy.isShared || this.record.value.conversation === undefined
  }

  /** Fails if another replica has ended the record. A store that is away proves nothing, so then it succeeds. */
  get confirmAlive(): Effect.Effect<void, HostError> {
    return this.heartbeat?.reportNow ?? Effect.void
  }

  /** Ends the record for every replica. */
  get end(): Effect.Effect<void, HostError> {
    const { record } = this
    return record.policy.isShared && record.isSaved ? record.save((value) => ({ ...value, ended: true })) : Effect.void
  }

  /** `end` in the background, repeated while the store is away. `afterAttempt` follows each attempt. */
  endEventually(afterAttempt: () => void): void {
    this.host.records.persist(Effect.ensuring(this.end, Effect.sync(afterAttempt)))
  }

  /**
   * Waits for the handler's turn, takes a hold, creates the conversation if need be, and runs the handler. An abort ends
   * each wait, but neither `create` nor the handler: both have settled when this ends. The handler is counted when this
   * is called, so the effect must run next.
   */
  use<A, E>({ isTurn, run }: Handler<A, E>, controller: AbortController): Effect.Effect<A, E | HostError> {
    const { signal } = controller
    this.handlers++
    const unpin = this.host.records.pin(this.record)
    const work = Effect.flatMap(
      this.conversation(signal),
      (conversation): Effect.Effect<A, E | HostError> =>
        signal.aborted ? Effect.fail(signal.reason) : run(conversation, signal)
    )
    const held = Effect.suspend(() => this.withHold(isTurn, controller, work))
    const settled = Effect.sync(() => {
      this.handlers--
      this.orphanIfDone()
      // Last, because it wakes a shutdown at once, which must find the orphan in the backlog.
      unpin()
    })
    return Effect.ensuring(isTurn ? exclusively(this.turnLock, signal, held) : held, settled)
  }

  close(): void {
    this.isClosed = true
    this.orphanIfDone()
  }

  private orphanIfDone(): void {
    const { record } = this
    if (!this.isClosed || this.handlers > 0 || (record.policy.isShared && !record.endedHere)) return
    this.heartbeat?.stop()
    this.host.records.orphan(record)
  }

  /** Keeps the reapers of other replicas away while `work` runs, and aborts the handler if that fails. */
  private withHold<A, E>(isTurn: boolean, controller: AbortController, work: Effect.Effect<A, E>) {
    const { record, holder } = this
    const { records, supervisor } = this.host
    if (!records.holds) return work
    const onLapse = (): void => controller.abort(hostError("lapsed"))
    const confirmedWork = Effect.andThen(this.confirmAlive, work)
    if (record.policy.isShared) {
      const lock = isTurn ? "turn" : undefined
      const options = { key: record.key, lock, holder, signal: controller.signal, onLapse } as const
      return records.holds.during(options, (confirmed) => (confirmed ? confirmedWork : work))
    }
    // No other replica can load this record, so its own deadline serves as the hold.
    const renew = Effect.as(record.extend(), true)
    const lapsed = untilLapsed(renew, record.policy.timeToLive, supervisor.clock.currentTimeMillisUnsafe())
    return Effect.ensuring(confirmedWork, Fiber.interrupt(supervisor.loop("hold renewal", Effect.map(lapsed, onLapse))))
  }

  private conversation(signal: AbortSignal): Effect.Effect<Conversation, HostError> {
    return Effect.suspend(() => {
      const { record, holder } = this
      const existing = conversationOf(record)
      if (existing) return Effect.succeed(existing)
      const create = this.host.createConversation(record)
      const { holds } = this.host.records
      // No other replica knows of a record that is not saved yet.
      if (!holds || !record.policy.isShared || !record.isSaved) return exclusively(this.createLock, signal, create)
      // A lapse cannot stop `create`. It is noticed when the result is to be recorded.
      const options = { key: record.key, lock: "create", holder, signal, onLapse: () => {} } as const
      const locked = holds.during(options, (confirmed) =>
        confirmed ? Effect.andThen(record.extend(), create) : fail("store")
      )
      return exclusively(this.createLock, signal, locked)
    })
  }
}
