import { Effect, Latch, Option, Result } from "effect"
import { StoreError } from "../../../core/Errors.ts"
import { backoff } from "../../../core/internal/backoff.ts"
import { cancellationIdOf, type Head, headFormat, lineOf, partIdOf } from "./format.ts"
import type { Space } from "./logRecord.ts"
import type { Transcript } from "./transcript.ts"

export interface Archive extends Space {
  readonly timeToLive: number
  /** A head that says "running" and is not renewed within this time belongs to a process that has died. */
  readonly holdTimeToLive: number
  readonly now: () => number
  readonly onError: (error: StoreError) => void
}

/** In UTF-16 units, of which each takes up to three of the million bytes that a record may have. */
const PART_LENGTH = 256 * 1024
/** While the call runs its tail is written again and again, so it is kept short. */
const RUNNING_TAIL_LENGTH = 16 * 1024
/** The messages of this time are written together. */
const WRITE_INTERVAL = 100
const MAX_RENEWAL_INTERVAL = 2000
const MAX_RETRY_DELAY = 2000
const MAX_ROUNDS = 8

/** Copies one transcript to the store. Only `run`, and after it `erase`, write the call's head and parts. */
export class Archiver {
  private readonly archive: Archive
  private readonly transcript: Transcript
  private readonly id: string
  private readonly changed = Latch.makeUnsafe()
  private readonly ended = Latch.makeUnsafe()
  /** What the store is to have. */
  private head: Head
  private saved: Head | undefined
  /** Absent while a write may or may not have been applied. */
  private version: string | undefined
  /** The last parts of `head`, which the store may not have yet. Their text never changes, so a create can be repeated. */
  private unsavedParts: Array<string> = []
  private removedParts = 0
  private wasDropped = false
  /** The record is gone, or another process has created it anew. Nothing more is written then. */
  private isSuperseded = false
  private renewedAt: number

  constructor(archive: Archive, transcript: Transcript, id: string, head: Head, version: string | undefined) {
    this.archive = archive
    this.transcript = transcript
    this.id = id
    this.head = this.saved = head
    this.version = version
    this.renewedAt = archive.now()
  }

  onChange(): void {
    this.changed.openUnsafe()
    if (this.transcript.ending) this.ended.openUnsafe()
  }

  /** The budget has no room for the messages so far, in the store either. */
  onDropped(): void {
    this.wasDropped = true
    this.onChange()
  }

  /** Ends after the call: when the store has its end, has lost its record, or has been away for `patience` since. */
  run(patience: number): Effect.Effect<void> {
    return Effect.gen({ self: this }, function* () {
      const { archive, transcript } = this
      const interval = Math.min(archive.holdTimeToLive / 3, MAX_RENEWAL_INTERVAL)
      let failures = 0
      let endedAt: number | undefined
      while (!this.isSuperseded) {
        if (failures === 0 && !this.changed.isOpen()) yield* Effect.timeoutOption(this.changed.await, interval)
        // A call's response and its end come in one step, and are to take one write.
        yield* Effect.yieldNow
        this.changed.closeUnsafe()
        const result = yield* Effect.result(Effect.andThen(this.save(), this.renewEvery(interval)))
        failures = Result.isSuccess(result) ? 0 : failures + 1
        if (Result.isFailure(result)) {
          archive.onError(result.failure)
          if (transcript.ending) endedAt ??= archive.now()
          if (endedAt !== undefined && archive.now() - endedAt >= patience) return
          yield* Effect.sleep(backoff(failures, MAX_RETRY_DELAY))
        } else if (this.head.state !== "running" && !this.wasDropped) return
        else if (!transcript.ending) yield* Effect.timeoutOption(this.ended.await, WRITE_INTERVAL)
      }
      yield* this.ended.await
    })
  }

  /** Lets go of the text, once `run` has ended. */
  release(): void {
    this.head = { ...this.head, tail: "" }
    this.saved = undefined
    this.unsavedParts = []
  }

  /** Takes the messages out of the store. A key's head stays, since the key must not run again. */
  erase(): Effect.Effect<void, StoreError> {
    this.wasDropped = true
    const { store, space } = this.archive
    const removeStream = Effect.suspend(() =>
      this.head.requestIds && this.version ? store.remove({ space, id: this.id, version: this.version }) : Effect.void
    )
    return Effect.asVoid(Effect.andThen(this.save(), removeStream))
  }

  /** Moves the new messages into `head`, and its tail into parts if that is too long. */
  private takeMessages(): void {
    const { messages = [], dropped, count, ending } = this.transcript
    let { tail, firstPart, endPart } = this.head
    if (this.wasDropped) [tail, firstPart] = ["", endPart]
    else if (count === this.head.count && (ending ?? "running") === this.head.state) return
    this.wasDropped = false
    for (let at = Math.max(this.head.count - dropped, 0); at < messages.length; at++) {
      tail += lineOf(messages[at] as string, dropped + at + 1)
    }
    if (tail.length > (ending ? PART_LENGTH : RUNNING_TAIL_LENGTH)) {
      for (let at = 0; at < tail.length; at += PART_LENGTH) this.unsavedParts.push(tail.slice(at, at + PART_LENGTH))
      endPart += this.unsavedParts.length
      tail = ""
    }
    this.head = { ...this.head, state: ending ?? "running", count, firstPart, endPart, tail }
  }

  private save(): Effect.Effect<void, StoreError> {
    return Effect.gen({ self: this }, function* () {
      const { store, space, timeToLive } = this.archive
      if (this.unsavedParts.length === 0) this.takeMessages()
      const { head, unsavedParts } = this
      for (let value = unsavedParts[0]; value !== undefined; value = unsavedParts[0]) {
        yield* store.create({ space, id: partIdOf(this.id, head.endPart - unsavedParts.length), value, timeToLive })
        unsavedParts.shift()
      }
      if (head !== this.saved) yield* this.write(head)
      for (; this.removedParts < head.firstPart; this.removedParts++) {
        const id = partIdOf(this.id, this.removedParts)
        const part = yield* store.read({ space, id })
        if (Option.isSome(part)) yield* store.remove({ space, id, version: part.value.version })
      }
      if (head.count < this.transcript.count || this.transcript.ending) this.changed.openUnsafe()
    })
  }

  private write(head: Head): Effect.Effect<void, StoreError> {
    return Effect.gen({ self: this }, function* () {
      const { store, space, ...times } = this.archive
      const timeToLive = head.state === "running" ? times.holdTimeToLive : times.timeToLive
      // The version changes under its owner only by a sweep's claim, or by a write of its own whose answer was lost.
      for (let round = 0; !this.isSuperseded; round++) {
        if (round === MAX_ROUNDS)
          return yield* new StoreError({ reason: "unavailable", message: "A record of replay keeps changing." })
        const version = this.version ?? (yield* this.ownVersion())
        this.version = undefined
        this.isSuperseded = version === undefined
        if (version === undefined) return
        const written = yield* store.write({ space, id: this.id, version, value: headFormat.encode(head), timeToLive })
        this.version = Option.getOrUndefined(written)
        if (this.version === undefined) continue
        this.saved = head
        return
      }
    })
  }

  private ownVersion(): Effect.Effect<string | undefined, StoreError> {
    const { store, space } = this.archive
    return Effect.map(store.read({ space, id: this.id }), (found) => {
      const { value = "", version } = Option.getOrUndefined(found) ?? {}
      return Result.getOrUndefined(headFormat.decode(value))?.creator === this.head.creator ? version : undefined
    })
  }

  /** Shows that the call is still running, and looks whether another replica was told to cancel it. */
  private renewEvery(interval: number): Effect.Effect<void, StoreError> {
    return Effect.gen({ self: this }, function* () {
      const { store, space, holdTimeToLive: timeToLive, now } = this.archive
      const { id, version, head } = this
      if (head.state !== "running" || now() - this.renewedAt < interval) return
      this.renewedAt = now()
      if (!version || !(yield* store.extend({ space, id, version, timeToLive }))) yield* this.write(head)
      if (head.requestIds) return
      if (Option.isSome(yield* store.read({ space, id: cancellationIdOf(id) }))) yield* this.transcript.cancel({})
    })
  }
}
