/**
 * Task records in a store. Every change is conditional on the version, and a task that has ended keeps its outcome.
 *
 * In a shared store a running task's deadline is one `holdTimeToLive`, which its process renews. One whose deadline has
 * passed has thus lost its process: whoever sees that first records it as failed. Nothing ever starts a task from its record.
 */
import { type Clock, Effect, Option, Result } from "effect"
import { compareAndSwap } from "../../../core/internal/store/compareAndSwap.ts"
import type { SessionStore } from "../../../core/SessionStore.ts"
import type { HostError } from "../../HostError.ts"
import { fail } from "../failures.ts"
import { type RecordSpace, reported } from "../records/storedRecord.ts"
import {
  answerKeyOf,
  ended,
  isPartKey,
  partKeyOf,
  stopped,
  type TaskEnding,
  type TaskRecord,
  taskFormat
} from "./record.ts"

/** A result up to this size is in its task's record. */
export const INLINE_BYTES = 64 * 1024
/** In base64, a part still fits in a record. */
const PART_BYTES = 750_000
/** The records that one claim takes. Each may have a megabyte. */
const SWEEP_BATCH = 32

const decodeJson = Option.liftThrowable((text: string): unknown => JSON.parse(text))

type Work<A> = Effect.Effect<A, HostError>

/** Gives the same record if there is nothing to write. It may run again, on a newer record. */
export type Change = (record: TaskRecord) => TaskRecord

export class TaskStore {
  /** Whether other processes read and write these records too. */
  readonly isShared: boolean
  readonly holdTimeToLive: number
  private readonly space: RecordSpace
  private readonly clock: Clock.Clock

  constructor(space: RecordSpace, isShared: boolean, clock: Clock.Clock) {
    this.space = space
    this.isShared = isShared
    this.holdTimeToLive = space.holdTimeToLive
    this.clock = clock
  }

  now(): number {
    return this.clock.currentTimeMillisUnsafe()
  }

  create(key: string, record: TaskRecord): Work<void> {
    const { store, space } = this.space
    const created = store.create({ space, id: key, value: taskFormat.encode(record), timeToLive: this.lifeOf(record) })
    return Effect.flatMap(reported(this.space, created), (version) =>
      Option.isSome(version) ? Effect.void : fail("store")
    )
  }

  /** Nothing, for a task that is unknown or has expired. */
  read(key: string): Work<TaskRecord | undefined> {
    return this.update(key, (record) => record)
  }

  /** Gives the record as it is afterwards. `isRunner`: the caller runs the task, so a late renewal is no death. */
  update(key: string, change: Change, isRunner = false): Work<TaskRecord | undefined> {
    return this.repeatedly(key, (stored, record) => {
      const isDead = record.status === "working" && (stored.claimed || (stored.expired && !isRunner))
      const next = change(isDead ? ended(record, stopped("died"), this.now()) : record)
      if (next === record) return Effect.succeedSome(record)
      return Effect.map(this.write(stored, next), Option.as(next))
    })
  }

  /** Moves a running task's deadline on. Gives its record, which another replica may have changed. */
  renew(key: string): Work<TaskRecord | undefined> {
    const { store, space, holdTimeToLive: timeToLive } = this.space
    return this.repeatedly(key, ({ version, claimed }, record) => {
      if (record.status !== "working") return Effect.succeedSome(record)
      if (claimed) return Effect.succeedSome(undefined)
      const extended = reported(this.space, store.extend({ space, id: key, version, timeToLive }))
      return Effect.map(extended, (isDone) => (isDone ? Option.some(record) : Option.none()))
    })
  }

  /** Stores what does not fit in the task's record, and gives the ending that names it. It is safe to repeat. */
  putResult(key: string, json: string, expiresAt: number): Work<TaskEnding> {
    const bytes = Buffer.from(json)
    if (bytes.length <= INLINE_BYTES) return Effect.succeed({ status: "completed", result: json })
    const { store, space } = this.space
    const parts = Math.ceil(bytes.length / PART_BYTES)
    const put = (id: string, at: number): Work<unknown> => {
      const value = bytes.toString("base64", at * PART_BYTES, (at + 1) * PART_BYTES)
      return reported(this.space, store.create({ space, id, value, timeToLive: expiresAt - this.now() }))
    }
    return Effect.as(Effect.forEach(partKeysOf(key, parts), put), { status: "completed", parts })
  }

  /** The JSON of a completed task's result. Nothing, if a part of it is gone. */
  resultOf(key: string, { result, parts = 0 }: TaskRecord): Work<string | undefined> {
    if (result !== undefined) return Effect.succeed(result)
    return Effect.map(
      Effect.forEach(partKeysOf(key, parts), (id) => this.find(id)),
      (found) =>
        Option.getOrUndefined(
          Option.map(Option.all(found), (all) =>
            Buffer.concat(all.map(({ value }) => Buffer.from(value, "base64"))).toString()
          )
        )
    )
  }

  /** The first answer to a question stays. */
  putAnswer(key: string, question: string, answer: unknown, expiresAt: number): Work<unknown> {
    const { store, space } = this.space
    const [id, value] = [answerKeyOf(key, question), JSON.stringify(answer)]
    return reported(this.space, store.create({ space, id, value, timeToLive: expiresAt - this.now() }))
  }

  answerTo(key: string, question: string): Work<Option.Option<unknown>> {
    return Effect.map(
      this.find(answerKeyOf(key, question)),
      Option.flatMap(({ value }) => decodeJson(value))
    )
  }

  removeAnswer(key: string, question: string): Work<unknown> {
    return this.removeOne(answerKeyOf(key, question))
  }

  /** Removes a task that has ended. */
  remove(key: string, parts = 0): Work<void> {
    return Effect.andThen(this.removeOne(key), this.removeParts(key, parts))
  }

  removeParts(key: string, parts: number): Work<void> {
    return Effect.forEach(partKeysOf(key, parts), (id) => this.removeOne(id), { discard: true })
  }

  /** Removes what has expired, and records the death of the tasks that nobody renews. */
  get sweep(): Work<void> {
    const { store, space, holdTimeToLive: timeToLive } = this.space
    const claim = Effect.suspend(() => reported(this.space, store.claim({ space, limit: SWEEP_BATCH, timeToLive })))
    const batch = Effect.flatMap(claim, (claimed) => Effect.forEach(claimed, (stored) => this.reap(stored)))
    return Effect.asVoid(Effect.repeat(batch, { while: ({ length }) => length === SWEEP_BATCH }))
  }

  private removeOne(id: string): Work<unknown> {
    return Effect.flatMap(this.find(id), (found) => (Option.isSome(found) ? this.drop(found.value) : Effect.void))
  }

  private reap(stored: SessionStore.Record): Work<unknown> {
    if (isPartKey(stored.id)) return this.drop(stored)
    const decoded = taskFormat.decode(stored.value)
    // A newer replica will reap its own records.
    if (Result.isFailure(decoded)) return decoded.failure.reason === "corrupt" ? this.drop(stored) : Effect.void
    const record = decoded.success
    if (record.status !== "working" || record.expiresAt <= this.now()) return this.drop(stored)
    return this.write(stored, ended(record, stopped("died"), this.now()))
  }

  /** Reads the record and runs `attempt`, again for as long as that loses to another writer. */
  private repeatedly(
    key: string,
    attempt: (stored: SessionStore.Record, record: TaskRecord) => Work<Option.Option<TaskRecord | undefined>>
  ): Work<TaskRecord | undefined> {
    const round = Effect.flatMap(
      Effect.suspend(() => this.find(key)),
      (found): ReturnType<typeof attempt> => {
        if (Option.isNone(found)) return Effect.succeedSome(undefined)
        const decoded = taskFormat.decode(found.value.value)
        if (Result.isFailure(decoded)) {
          this.space.onError(decoded.failure)
          return decoded.failure.reason === "corrupt" ? Effect.succeedSome(undefined) : fail("store")
        }
        return decoded.success.expiresAt <= this.now()
          ? Effect.succeedSome(undefined)
          : attempt(found.value, decoded.success)
      }
    )
    return Effect.flatMap(compareAndSwap(round), Option.match({ onNone: () => fail("store"), onSome: Effect.succeed }))
  }

  private lifeOf({ status, expiresAt }: TaskRecord): number {
    return this.isShared && status === "working" ? this.holdTimeToLive : expiresAt - this.now()
  }

  private find(id: string): Work<Option.Option<SessionStore.Record>> {
    return reported(this.space, this.space.store.read({ space: this.space.space, id }))
  }

  private write({ id, version }: SessionStore.Record, record: TaskRecord): Work<Option.Option<string>> {
    const { store, space } = this.space
    return reported(
      this.space,
      store.write({ space, id, version, value: taskFormat.encode(record), timeToLive: this.lifeOf(record) })
    )
  }

  private drop({ id, version }: SessionStore.Record): Work<boolean> {
    return reported(this.space, this.space.store.remove({ space: this.space.space, id, version }))
  }
}

const partKeysOf = (key: string, parts: number): Array<string> =>
  Array.from({ length: parts }, (_, index) => partKeyOf(key, index))
