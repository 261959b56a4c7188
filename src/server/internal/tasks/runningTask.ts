/** A task in the process that runs it, from its record's creation until its outcome is stored. */
import { type CallToolResult, specTypeSchemas } from "@modelcontextprotocol/server"
import {
  Cause,
  Deferred,
  Effect,
  Exit,
  type Fiber,
  Option,
  Predicate,
  Result,
  Schedule,
  type Schema,
  Struct
} from "effect"
import { toData } from "../../../core/internal/store/recordFormat.ts"
import { Term, untilLapsed } from "../../../core/internal/store/renewal.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import { Code } from "../../../protocol/messages.ts"
import type { HostError } from "../../HostError.ts"
import type { Progress, Turn } from "../../Turn.ts"
import { hostError } from "../failures.ts"
import type { Allowance, CountedTask } from "./allowance.ts"
import { ended, stopped, type TaskEnding, type TaskRecord } from "./record.ts"
import type { Change, TaskStore } from "./taskStore.ts"

const MAX_RESULT_BYTES = 16 * 1024 * 1024
const MAX_MESSAGE_LENGTH = 1024
/** So many questions, of at most `MAX_DATA_BYTES` each, fit in a record. */
export const MAX_OPEN_QUESTIONS = 8
/** In a shared store: how often progress is written at most, and how often an answer is looked for. */
const SYNC_INTERVAL = 500

interface RunningParts {
  readonly store: TaskStore
  readonly allowance: Allowance
  readonly supervisor: Supervisor
  /** Tells those in this process who wait for the task. */
  readonly onChange: (key: string) => void
}

const notKept = (problem: string): TaskEnding => ({
  status: "failed",
  error: { code: Code.internalError, message: `The tool ran, but its result ${problem}.` }
})

const finite = (value: unknown): number | undefined => (Number.isFinite(value) ? (value as number) : undefined)

export class RunningTask {
  /** Aborted when the task is cancelled, expires, can no longer be renewed, or the host shuts down. */
  readonly controller = new AbortController()
  /** Its record as it was created. Complete only once that is stored. */
  readonly begun = Deferred.makeUnsafe<TaskRecord, HostError>()
  /** The latest report, which the store may not have yet. */
  progress: TaskRecord["progress"]
  private readonly parts: RunningParts
  private readonly entry: CountedTask
  private readonly first: TaskRecord
  /** By question, until its answer has been removed from the store. */
  private readonly awaited = new Map<string, Deferred.Deferred<unknown>>()
  private readonly chores = new Set<Fiber.Fiber<unknown, unknown>>()
  private isStored = false
  private isOver = false
  private isWritingProgress = false
  private questions = 0

  constructor(parts: RunningParts, entry: CountedTask, createdAt: number) {
    this.parts = parts
    this.entry = entry
    this.first = { status: "working", createdAt, updatedAt: createdAt, expiresAt: entry.expiresAt }
  }

  /** Stores the task. Its tool must not start unless this has succeeded. */
  readonly begin: Effect.Effect<void, HostError> = Effect.suspend(() => {
    const { store } = this.parts
    const { signal } = this.controller
    const term = new Term(store.holdTimeToLive, store.now())
    return Effect.flatMap(store.create(this.entry.key, this.first), () => {
      this.isStored = true
      // After a slow write or a stall, another replica may already have reported the task as dead.
      if (store.isShared && store.now() >= term.endsAt) this.controller.abort(hostError("store"))
      if (signal.aborted) return Effect.fail(signal.reason as HostError)
      const expiry = Effect.sleep(Math.max(this.entry.expiresAt - store.now(), 0))
      this.forkChore(
        "task expiry",
        Effect.map(expiry, () => this.controller.abort(hostError("gone")))
      )
      if (store.isShared) this.forkChore("task renewal", this.renewUntilLapsed(term))
      return Effect.asVoid(Deferred.succeed(this.begun, this.first))
    })
  })

  readonly report: Turn["progress"] = (report) =>
    Effect.sync(() => this.setProgress(Predicate.isString(report) ? { message: report } : { ...report }))

  setProgress({ progress, total, message }: Progress): void {
    this.progress = {
      progress: finite(progress) ?? (this.progress?.progress ?? 0) + 1,
      total: finite(total),
      message: Predicate.isString(message) ? message.slice(0, MAX_MESSAGE_LENGTH) : undefined
    }
    if (this.parts.store.isShared && !this.isWritingProgress) this.forkChore("task progress", this.writeProgress)
  }

  /** Puts a question in the record, and gives the client's answer unchecked. */
  ask(method: string, given: unknown): Effect.Effect<unknown, unknown> {
    return Effect.suspend((): Effect.Effect<unknown, unknown> => {
      const params: Schema.Json | undefined = toData(given ?? {})
      if (params === undefined) return Effect.fail("The question is not JSON, or is too large.")
      // A key serves once, so that a late answer is not taken for the next question's.
      const [key, answer] = [`question-${++this.questions}`, Deferred.makeUnsafe<unknown>()]
      this.awaited.set(key, answer)
      const put = this.change((record) => ({
        ...record,
        questions: { ...record.questions, [key]: { method, params } }
      }))
      const withdraw = this.change(({ questions = {}, ...record }) => ({
        ...record,
        questions: Struct.omit(questions, [key])
      }))
      const forget = Effect.sync(() =>
        this.forkChore("task question", this.untilStored(Effect.andThen(withdraw, this.removeAnswer(key))))
      )
      const answered = this.parts.store.isShared
        ? Effect.raceFirst(
            Deferred.await(answer),
            Effect.forever(Effect.delay(Effect.ignore(this.lookForAnswer(key)), SYNC_INTERVAL))
          )
        : Deferred.await(answer)
      return Effect.ensuring(Effect.andThen(this.untilStored(put), answered), forget)
    })
  }

  /** Acts on the task's record as someone in this process has just read or written it. */
  observe(record: TaskRecord | undefined): void {
    if (record?.status === "working" || this.isOver) return
    this.controller.abort(hostError(record?.status === "cancelled" ? "cancelled" : "lapsed"))
  }

  /** Takes the stored answer to one of its questions, if there is one. */
  lookForAnswer(question: string): Effect.Effect<void, HostError> {
    return Effect.map(this.parts.store.answerTo(this.entry.key, question), (answer) => {
      const awaited = this.awaited.get(question)
      if (awaited && Option.isSome(answer)) Deferred.doneUnsafe(awaited, Effect.succeed(answer.value))
    })
  }

  /** Stores the outcome of the task's work. If the work never got as far as `begin`, its caller is told instead. */
  finish(exit: Exit.Exit<CallToolResult, HostError>): Effect.Effect<void> {
    const { allowance, store } = this.parts
    this.isOver = true
    const isKnown = Deferred.isDoneUnsafe(this.begun)
    if (!isKnown) Deferred.doneUnsafe(this.begun, Exit.isFailure(exit) ? Exit.failCause(exit.cause) : Exit.interrupt())
    const save = Effect.flatMap(this.endingOf(exit), (ending) => this.end(ending))
    const stored = isKnown ? this.untilStored(save) : this.isStored ? store.remove(this.entry.key) : Effect.void
    const settled = Effect.sync(() => {
      for (const chore of [...this.chores]) chore.interruptUnsafe()
      if (isKnown) allowance.markEnded(this.entry)
      else allowance.release(this.entry)
    })
    const tidied = Effect.suspend(() => Effect.forEach([...this.awaited.keys()], (key) => this.removeAnswer(key)))
    return Effect.ensuring(Effect.ignore(Effect.andThen(stored, tidied)), settled)
  }

  private removeAnswer(question: string): Effect.Effect<unknown, HostError> {
    return Effect.map(this.parts.store.removeAnswer(this.entry.key, question), () => this.awaited.delete(question))
  }

  private end(ending: TaskEnding): Effect.Effect<void, HostError> {
    const { store } = this.parts
    const saved = this.change((record) => ended({ ...record, progress: this.progress }, ending, store.now()))
    // A task that was cancelled meanwhile keeps that outcome, and then nothing names the parts of its result.
    return Effect.flatMap(saved, (record) =>
      ending.parts && !record?.parts ? store.removeParts(this.entry.key, ending.parts) : Effect.void
    )
  }

  private endingOf(exit: Exit.Exit<CallToolResult, HostError>): Effect.Effect<TaskEnding, HostError> {
    const { aborted, reason } = this.controller.signal
    // An aborted tool reports that as its error. One that has succeeded all the same has a result worth keeping.
    if (aborted && (Exit.isFailure(exit) || exit.value.isError))
      return Effect.succeed(stopped((reason as HostError).reason))
    if (Exit.isFailure(exit))
      return Effect.succeed(stopped(exit.cause.reasons.find(Cause.isFailReason)?.error.reason ?? "defect"))
    const checked = specTypeSchemas.CallToolResult["~standard"].validate(exit.value)
    const isValid = !checked.issues && (checked.value.resultType ?? "complete") === "complete"
    const json = isValid ? Result.getOrUndefined(Result.try(() => JSON.stringify(checked.value))) : undefined
    if (json === undefined) return Effect.succeed(notKept("is not a tool's result in JSON"))
    const bytes = Buffer.byteLength(json)
    if (bytes > MAX_RESULT_BYTES) return Effect.succeed(notKept(`is over ${MAX_RESULT_BYTES} bytes`))
    const { allowance, store } = this.parts
    const { key, expiresAt } = this.entry
    return Effect.flatMap(allowance.charge(this.entry, bytes), (fits) =>
      fits
        ? Effect.map(store.putResult(key, json, expiresAt), (ending) => ({ ...ending, isError: exit.value.isError }))
        : Effect.succeed(notKept("found no room among those not yet collected"))
    )
  }

  private renewUntilLapsed(term: Term): Effect.Effect<void> {
    const renew = Effect.map(this.parts.store.renew(this.entry.key), (record) => {
      this.observe(record)
      return record?.status === "working"
    })
    return Effect.map(untilLapsed(renew, term), () => this.controller.abort(hostError("lapsed")))
  }

  private get writeProgress(): Effect.Effect<void> {
    return Effect.gen({ self: this }, function* () {
      this.isWritingProgress = true
      for (let written: TaskRecord["progress"]; written !== this.progress; ) {
        written = this.progress
        yield* Effect.ignore(this.change((record) => ({ ...record, progress: this.progress })))
        yield* Effect.sleep(SYNC_INTERVAL)
      }
      this.isWritingProgress = false
    })
  }

  /** Changes the record, unless the task has ended. Gives it as it is afterwards. */
  private change(change: Change): Effect.Effect<TaskRecord | undefined, HostError> {
    const { store, onChange } = this.parts
    const { key } = this.entry
    const ifWorking: Change = (record) => {
      const next = record.status === "working" ? change(record) : record
      return next === record ? record : { ...next, updatedAt: store.now() }
    }
    return Effect.map(store.update(key, ifWorking, true), (record) => {
      this.observe(record)
      onChange(key)
      return record
    })
  }

  private untilStored(write: Effect.Effect<unknown, HostError>): Effect.Effect<unknown, HostError> {
    const { store } = this.parts
    const schedule = Schedule.spaced(store.holdTimeToLive / 15)
    return Effect.retry(write, { while: () => store.now() < this.entry.expiresAt, schedule })
  }

  /** Starts work that ends with the task. */
  private forkChore(name: string, chore: Effect.Effect<unknown, unknown>): void {
    if (this.isOver) return
    const fiber = this.parts.supervisor.fork(name, chore)
    this.chores.add(fiber)
    fiber.addObserver(() => this.chores.delete(fiber))
  }
}
