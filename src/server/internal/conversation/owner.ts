import { randomUUID } from "node:crypto"
import { Effect, type Scope } from "effect"
import { Permits } from "../../../core/internal/limits/permits.ts"
import { withPermit } from "../../../core/internal/limits/withPermit.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { Conversation } from "../../Conversations.ts"
import type { HostError } from "../../HostError.ts"
import { hostError, whenAborted } from "../failures.ts"
import type { HoldRequest, StillHeld } from "../records/custody.ts"
import type { Heartbeat } from "../records/heartbeat.ts"
import type { RecordRepository } from "../records/repository.ts"
import type { Reservations } from "../records/reservation.ts"
import type { StoredRecord } from "../records/storedRecord.ts"
import type { Tasks } from "../tasks/tasks.ts"
import type { Telemetry } from "../telemetry.ts"
import { type CreateConversation, conversationOf } from "./creation.ts"

/** Code that works on a conversation. */
export interface Handler<A, E> {
  /** A turn waits for earlier turns, on every replica. */
  readonly isTurn: boolean
  /** `stillHeld` has just succeeded. A `run` that waits before it calls users' code must check it again. */
  readonly run: (conversation: Conversation, signal: AbortSignal, stillHeld?: StillHeld) => Effect.Effect<A, E>
}

/** The parts of a host that all its sessions share. */
export interface HostParts {
  readonly records: RecordRepository
  readonly createConversation: CreateConversation
  /** Present only if the server has the option `task`. */
  readonly tasks?: Tasks | undefined
  readonly supervisor: Supervisor
  readonly telemetry: Pick<Telemetry, "opened" | "closed" | "measure">
}

/** Runs `effect` while it has the only permit of `lock`. `signal` ends the wait, but not the effect. */
const exclusively = <A, E>(lock: Permits, signal: AbortSignal, effect: Effect.Effect<A, E>) =>
  withPermit(lock, effect, () => whenAborted(signal))

/**
 * The record that a conversation belongs to, while it is loaded in this process. Once closed, it must gain no handler.
 * When the last one has settled the record goes to the reaper, unless it lives on in a durable store.
 */
export class ConversationOwner {
  readonly record: StoredRecord
  /** Present only with a durable store. */
  readonly heartbeat: Heartbeat | undefined
  private readonly host: HostParts
  private readonly turnLock = new Permits(1)
  private readonly createLock = new Permits(1)
  /** Names this object in its holds. */
  private readonly holder = randomUUID()
  private readonly reservations: Reservations | undefined
  private readonly onLost: () => void
  /** Set by the first request or handler: an owner that never gets one may never be closed. */
  private untrack: (() => void) | undefined
  private handlers = 0
  private isClosed = false

  /** `onLost` is called if the record turns out to have ended on another replica. */
  constructor(record: StoredRecord, host: HostParts, onLost: () => void) {
    this.record = record
    this.host = host
    this.onLost = onLost
    this.heartbeat = host.records.heartbeat(record, onLost)
    this.reservations = host.records.reservations(record, this.holder)
  }

  /** Whether closing it in this process would lose nothing. */
  get isEvictable(): boolean {
    return this.record.policy.isShared || this.record.value.conversation === undefined
  }

  /** Fails if the record has ended, or if the store has been away for so long that it may have expired. */
  get confirmAlive(): Effect.Effect<void, HostError> {
    return Effect.suspend(() => {
      this.track()
      return this.host.records.custody?.mayAnswer(this.record, this.confirm) ?? Effect.void
    })
  }

  /** `confirmAlive` for a tool call, which also reserves its handler's hold, at most until the scope closes. */
  get confirmForCall(): Effect.Effect<void, HostError, Scope.Scope> {
    const { reservations } = this
    if (!reservations) return this.confirmAlive
    const reserve = Effect.suspend(() => (this.handlers === 0 ? reservations.reserve() : Effect.undefined))
    return Effect.flatMap(reserve, (confirmedAt) =>
      confirmedAt === undefined ? this.confirmAlive : Effect.sync(() => this.heartbeat?.noteReported(confirmedAt))
    )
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
    this.track()
    const unpin = this.host.records.pin(this.record)
    const work = (stillHeld: StillHeld): Effect.Effect<A, E | HostError> =>
      Effect.flatMap(
        Effect.tap(this.conversation(signal, stillHeld), stillHeld),
        (conversation): Effect.Effect<A, E | HostError> =>
          signal.aborted ? Effect.fail(signal.reason) : run(conversation, signal, stillHeld)
      )
    const onLapse = (): void => controller.abort(hostError("lapsed"))
    const { reservations } = this
    const held = Effect.suspend(() =>
      this.holding({ reservations, lock: isTurn ? "turn" : undefined, signal, onLapse }, work)
    )
    const settled = Effect.sync(() => {
      this.handlers--
      this.orphanIfDone()
      // Last, because it wakes a shutdown at once, which must find the orphan in the backlog.
      unpin()
    })
    return Effect.ensuring(isTurn ? exclusively(this.turnLock, signal, held) : held, settled)
  }

  /**
   * Waits for a turn from inside a handler that is none. That handler's hold already keeps the conversation, so the
   * turn is given even if the record has ended meanwhile.
   */
  takeTurn<A, E>(controller: AbortController, turn: Effect.Effect<A, E>): Effect.Effect<A, E | HostError> {
    const { signal } = controller
    const { record, holder } = this
    const { custody } = this.host.records
    const start = Effect.suspend(
      (): Effect.Effect<A, E | HostError> => (signal.aborted ? Effect.fail(signal.reason) : turn)
    )
    const onLapse = (): void => controller.abort(hostError("lapsed"))
    const request: HoldRequest = { lock: "turn", signal, onLapse, record, holder, confirm: Effect.void }
    const isShared = custody && record.policy.isShared
    const held = isShared ? custody.holding(request, (stillHeld) => Effect.andThen(stillHeld, start)) : start
    return exclusively(this.turnLock, signal, held)
  }

  close(): void {
    this.isClosed = true
    this.orphanIfDone()
  }

  private get confirm(): Effect.Effect<void, HostError> {
    return this.heartbeat?.reportNow ?? Effect.void
  }

  private track(): void {
    if (!this.isClosed) this.untrack ??= this.host.records.track(this.record, this.onLost)
  }

  private orphanIfDone(): void {
    const { record } = this
    if (!this.isClosed || this.handlers > 0) return
    this.untrack?.()
    if (record.policy.isShared && !record.endedHere) return
    this.heartbeat?.stop()
    this.host.records.orphan(record)
  }

  /** Without a durable store there is no other replica, and so nothing to hold against. */
  private holding<A, E>(
    options: Pick<HoldRequest, "lock" | "signal" | "onLapse" | "reservations">,
    work: (stillHeld: StillHeld) => Effect.Effect<A, E>
  ): Effect.Effect<A, E | HostError> {
    const { record, holder, confirm } = this
    const { custody } = this.host.records
    return custody ? custody.holding({ record, holder, confirm, ...options }, work) : work(Effect.void)
  }

  private conversation(signal: AbortSignal, stillHeld: StillHeld): Effect.Effect<Conversation, HostError> {
    return Effect.suspend(() => {
      const { record } = this
      const existing = conversationOf(record)
      if (existing) return Effect.succeed(existing)
      const create = (stillLocked: StillHeld): Effect.Effect<Conversation, HostError> =>
        this.host.createConversation(record, Effect.andThen(stillHeld, stillLocked))
      // No other replica knows of a record that is not saved yet.
      if (!record.policy.isShared || !record.isSaved) return exclusively(this.createLock, signal, create(Effect.void))
      // A lapse cannot stop `create`. It is noticed when the result is to be recorded.
      return exclusively(this.createLock, signal, this.holding({ lock: "create", signal, onLapse: () => {} }, create))
    })
  }
}
