import { randomUUID } from "node:crypto"
import { Effect, Fiber } from "effect"
import { untilLapsed } from "../../../core/internal/store/renewal.ts"
import type { Conversation } from "../../Conversations.ts"
import type { HostError } from "../../HostError.ts"
import { fail, hostError, type Reason } from "../failures.ts"
import * as Creation from "./creation.ts"
import { Heartbeat } from "./heartbeat.ts"
import { isResumable, type Ledger } from "./ledger.ts"
import { Line } from "./line.ts"
import type { Kind } from "./records.ts"
import type { Row } from "./row.ts"

export interface Use<A, E> {
  /** A turn waits for earlier turns, on every replica. */
  readonly turn?: boolean
  /** The caller's cancellation. */
  readonly signal?: AbortSignal
  readonly run: (conversation: Conversation, signal: AbortSignal) => Effect.Effect<A, E>
}

/**
 * What a conversation belongs to, while it is loaded in this process. Once closed it gains no users, and its record
 * goes to the reaper when the last has settled, unless it lives on in a durable store.
 */
export class Tenant {
  readonly kind: Kind
  readonly id: string
  readonly row: Row
  /** Whether other replicas may be serving it too. */
  readonly shared: boolean
  readonly heartbeat: Heartbeat | undefined
  /** Called when its record turns out to have ended elsewhere. */
  onLost: (() => void) | undefined
  private readonly ledger: Ledger
  private readonly users = new Set<AbortController>()
  private lines: { readonly holder: string; readonly turn: Line; readonly create: Line } | undefined
  private closed: Reason | undefined

  constructor(ledger: Ledger, kind: Kind, id: string, row: Row) {
    this.ledger = ledger
    this.kind = kind
    this.id = id
    this.row = row
    this.shared = ledger.holds !== undefined && isResumable(kind)
    this.heartbeat = ledger.holds && new Heartbeat(ledger, row, ledger.timeToLive(kind), () => this.onLost?.())
  }

  static draft(ledger: Ledger, kind: Kind, principal: string | undefined): Tenant {
    const id = randomUUID()
    return new Tenant(ledger, kind, id, ledger.draft(kind, id, { principal }))
  }

  get principal(): string | undefined {
    return this.row.record.principal
  }

  /** Whether closing it here would lose nothing. */
  get isSpare(): boolean {
    return this.shared || this.row.record.conversation === undefined
  }

  /** Fails if another replica has ended it. A store that is away proves nothing, so it goes on. */
  get check(): Effect.Effect<void, HostError> {
    return this.heartbeat?.check ?? Effect.void
  }

  /** Ends it for every replica. */
  get end(): Effect.Effect<void, HostError> {
    return this.shared && this.row.isSaved ? this.row.save((record) => ({ ...record, ended: true })) : Effect.void
  }

  /** Holds the conversation, created if need be, until `run` has settled. */
  use<A, E>({ turn = false, signal: cancellation, run }: Use<A, E>): Effect.Effect<A, E | HostError> {
    return Effect.suspend(() => {
      if (this.closed) return fail(this.closed)
      if (cancellation?.aborted) return fail("cancelled")
      const user = new AbortController()
      const { signal } = user
      const cancel = (): void => user.abort(hostError("cancelled"))
      cancellation?.addEventListener("abort", cancel)
      this.users.add(user)
      this.ledger.running.set(this.row.key, true)
      const work = this.hold(
        turn,
        user,
        Effect.flatMap(
          this.conversation(user),
          (conversation): Effect.Effect<A, E | HostError> =>
            signal.aborted ? Effect.fail(signal.reason) : run(conversation, signal)
        )
      )
      const leave = Effect.sync(() => {
        cancellation?.removeEventListener("abort", cancel)
        this.users.delete(user)
        this.settle()
      })
      return Effect.ensuring(turn ? this.locks.turn.run(work, signal) : work, leave)
    })
  }

  /** Aborts its users, who are told `reason`. */
  close(reason: Reason): void {
    if (this.closed) return
    this.closed = reason
    if (this.users.size === 0) this.settle()
    else for (const user of [...this.users]) user.abort(hostError(reason))
  }

  private get locks(): NonNullable<Tenant["lines"]> {
    this.lines ??= { holder: randomUUID(), turn: new Line(), create: new Line() }
    return this.lines
  }

  private settle(): void {
    if (this.users.size > 0) return
    if (this.closed && (!this.shared || this.row.isBuried)) {
      this.heartbeat?.stop()
      this.ledger.orphan(this.row)
    }
    // Last, because it wakes a shutdown at once, which must find the orphan in the backlog.
    this.ledger.running.set(this.row.key, false)
  }

  /** Keeps the reapers of other replicas away while `work` runs, and aborts the user if it cannot. */
  private hold<A, E>(turn: boolean, user: AbortController, work: Effect.Effect<A, E>): Effect.Effect<A, E | HostError> {
    const { holds, supervisor } = this.ledger
    if (!holds) return work
    const onLapse = (): void => user.abort(hostError("lapsed"))
    if (this.shared) {
      const lock = turn ? "turn" : undefined
      const request = { key: this.row.key, lock, holder: this.locks.holder, signal: user.signal, onLapse } as const
      return holds.during(request, (confirmed) => (confirmed ? Effect.andThen(this.check, work) : work))
    }
    // No other replica can come to use it, so the record's own deadline is the hold.
    return Effect.suspend(() => {
      const renew = Effect.as(this.row.extend(), true)
      const lapsed = untilLapsed(renew, this.ledger.timeToLive(this.kind), supervisor.clock.currentTimeMillisUnsafe())
      const renewing = supervisor.fork("session", Effect.map(lapsed, onLapse))
      return Effect.ensuring(Effect.andThen(this.check, work), Fiber.interrupt(renewing))
    })
  }

  private conversation({ signal }: AbortController): Effect.Effect<Conversation, HostError> {
    return Effect.suspend(() => {
      const existing = Creation.conversationOf(this.row.record)
      if (existing) return Effect.succeed(existing)
      const { ledger, row, locks } = this
      const create = Creation.create(ledger, row, this.kind === "conversation" ? this.id : undefined)
      // No other replica knows of a record that is not saved yet.
      if (!this.shared || !row.isSaved || !ledger.holds) return locks.create.run(create, signal)
      // A lapse cannot stop `create`. It finds out when it comes to record its result.
      const request = { key: row.key, lock: "create", holder: locks.holder, signal, onLapse: () => {} } as const
      const locked = ledger.holds.during(request, (confirmed) =>
        confirmed ? Effect.andThen(row.extend(), create) : fail("store")
      )
      return locks.create.run(locked, signal)
    })
  }
}
