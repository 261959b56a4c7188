/** A host's tasks: it starts them here, and reads, answers and cancels them wherever they run. */
import { randomUUID } from "node:crypto"
import type { CallToolResult } from "@modelcontextprotocol/server"
import { Deferred, Effect, Exit, Fiber, Latch, Option, type Schema, type Scope, Struct } from "effect"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import { makeWarn } from "../../../core/internal/warnings.ts"
import { SessionStore } from "../../../core/SessionStore.ts"
import type { HostError } from "../../HostError.ts"
import type { Cancellation } from "../cancellation.ts"
import { fail, hostError } from "../failures.ts"
import { isId } from "../records/format.ts"
import type { RecordSpace } from "../records/storedRecord.ts"
import { Allowance } from "./allowance.ts"
import type { TaskOptions } from "./options.ts"
import { ended, type TaskRecord, taskKeyOf } from "./record.ts"
import { RunningTask } from "./runningTask.ts"
import { type Change, TaskStore } from "./taskStore.ts"

type Principal = string | undefined

/** A client that polls has asked for a result within this time after the task's end. */
const COLLECTION_TIME = 2500
const DRAIN_CHECK_INTERVAL = 20

/** A task, as it was at one moment. */
export interface Task {
  readonly id: string
  readonly record: TaskRecord
  /** By the host's clock. */
  readonly readAt: number
}

/** Nothing, for a task that is unknown, has expired, or is someone else's. */
type Found = Effect.Effect<Task | undefined, HostError>

export interface Tasks {
  /**
   * Runs `work` once, in a fiber of its own, and gives the task as soon as `work` has run `begin`. Until then `signal`
   * aborts it. A failure means that it has not got so far.
   */
  readonly start: (
    principal: Principal,
    options: TaskOptions,
    signal: Cancellation | undefined,
    work: (task: RunningTask) => Effect.Effect<CallToolResult, HostError>
  ) => Effect.Effect<Task, HostError>
  readonly read: (principal: Principal, id: string) => Found
  /** Gives a completed task's result, if that is still there. An ended task may then make way for newer ones. */
  readonly collect: (principal: Principal, task: Task) => Effect.Effect<CallToolResult | undefined, HostError>
  /** Gives the task as it was before. */
  readonly cancel: (principal: Principal, id: string) => Found
  /** Answers to questions that are not open are ignored. */
  readonly answer: (principal: Principal, id: string, answers: Readonly<Record<string, Schema.Json>>) => Found
  /** Until the scope closes, the latch is opened whenever this process has changed the task. */
  readonly watch: (principal: Principal, id: string) => Effect.Effect<Latch.Latch, never, Scope.Scope>
  /**
   * The first step of a shutdown, while requests about tasks are still served. It waits until no task runs, and the results
   * that would be lost with this process have been collected. After `drainTimeout` it aborts the tasks.
   */
  readonly drain: Effect.Effect<void>
  /** Aborts every task that runs here. */
  readonly stopAll: () => void
}

interface TaskSettings {
  readonly name: string
  readonly capacity: number
  readonly maxSessionsPerPrincipal: number
  readonly drainTimeout: number
  /** A fake has no `sweepInterval`: a test may move its clock by any amount. */
  readonly reaper: { readonly holdTimeToLive: number; readonly sweepInterval?: number }
}

/** Without `shared`, the tasks live in this process alone. Closing the scope stops them, and waits for their records. */
export const makeTasks = Effect.fnUntraced(function* (
  { name, capacity, maxSessionsPerPrincipal, drainTimeout, reaper }: TaskSettings,
  shared: RecordSpace | undefined,
  supervisor: Supervisor
): Effect.fn.Return<Tasks, never, Scope.Scope> {
  const space: RecordSpace = shared ?? {
    store: yield* Effect.orDie(SessionStore.makeMemory({ capacity: Infinity })),
    space: "tasks",
    holdTimeToLive: reaper.holdTimeToLive,
    onError: () => {}
  }
  const store = new TaskStore(space, shared !== undefined, supervisor.clock)
  // A running task keeps a place, and each poll needs one too, so tasks must not be able to take them all.
  const inAll = Math.max(Math.floor(capacity / 2), 1)
  const allowance = new Allowance(store, { inAll, perPrincipal: maxSessionsPerPrincipal })
  const warn = makeWarn(supervisor)
  const running = new Map<string, RunningTask>()
  const fibers = new Set<Fiber.Fiber<void>>()
  const watchers = new Map<string, Set<Latch.Latch>>()

  /** Without a shared store: when each task that a client waits for ended, for `COLLECTION_TIME`, oldest first. */
  const uncollected = new Map<string, number>()
  const polled = new WeakSet<RunningTask>()
  let isDraining = false

  const dropStale = (): void => {
    for (const [key, endedAt] of uncollected) {
      if (store.now() - endedAt < COLLECTION_TIME) return
      uncollected.delete(key)
    }
  }

  const onChange = (key: string): void => watchers.get(key)?.forEach((latch) => latch.openUnsafe())

  const start: Tasks["start"] = Effect.fnUntraced(function* (principal, { timeToLive }, signal, work) {
    const [id, createdAt] = [randomUUID(), store.now()]
    const entry = { key: taskKeyOf(principal, id), principal, expiresAt: createdAt + timeToLive, bytes: 0 }
    if (!(yield* allowance.admit(entry))) {
      warn("tasks", `${name}: a task was refused, since too many are running or have not been collected.`)
      return yield* fail("capacity")
    }
    const task = new RunningTask({ store, allowance, supervisor, onChange }, entry, createdAt)
    const abort = (): void => task.controller.abort(hostError("cancelled"))
    if (signal?.aborted) abort()
    signal?.addEventListener("abort", abort)
    running.set(entry.key, task)
    const whole = Effect.flatMap(Effect.exit(Effect.suspend(() => work(task))), (exit) => {
      const isAwaited = (isDraining || polled.has(task)) && Exit.isSuccess(exit) && !task.controller.signal.aborted
      if (isAwaited && !shared) uncollected.set(entry.key, store.now())
      return task.finish(exit)
    })
    const fiber = supervisor.forkForCaller("handler", whole)
    fibers.add(fiber)
    fiber.addObserver(() => {
      fibers.delete(fiber)
      running.delete(entry.key)
      dropStale()
    })
    const detach = Effect.sync(() => signal?.removeEventListener("abort", abort))
    return { id, record: yield* Effect.ensuring(Deferred.await(task.begun), detach), readAt: store.now() }
  })

  const update = (principal: Principal, id: string, change: Change): Found => {
    if (!isId(id)) return Effect.undefined
    const key = taskKeyOf(principal, id)
    return Effect.map(store.update(key, change), (record) => {
      const here = running.get(key)
      here?.observe(record)
      if (here) polled.add(here)
      if (!record) return undefined
      const progress = (record.status === "working" && here?.progress) || record.progress
      return { id, record: { ...record, progress }, readAt: store.now() }
    })
  }

  /** A question that has been answered is left out, though its task may not have taken the answer yet. */
  const read: Tasks["read"] = Effect.fnUntraced(function* (principal, id) {
    const task = yield* update(principal, id, (record) => record)
    const questions = task?.record.questions
    if (!questions) return task
    const answered = yield* Effect.filter(Object.keys(questions), (question) =>
      Effect.map(store.answerTo(taskKeyOf(principal, id), question), Option.isSome)
    )
    return { ...task, record: { ...task.record, questions: Struct.omit(questions, answered) } }
  })

  const answer: Tasks["answer"] = Effect.fnUntraced(function* (principal, id, answers) {
    const [key, task] = [taskKeyOf(principal, id), yield* update(principal, id, (record) => record)]
    const { questions = {}, expiresAt = 0 } = task?.record ?? {}
    for (const question of Object.keys(questions).filter((each) => Object.hasOwn(answers, each))) {
      yield* store.putAnswer(key, question, answers[question], expiresAt)
      yield* running.get(key)?.lookForAnswer(question) ?? Effect.void
      onChange(key)
    }
    return task
  })

  const updateAndNotify = (principal: Principal, id: string, change: Change): Found =>
    Effect.tap(
      update(principal, id, change),
      Effect.sync(() => onChange(taskKeyOf(principal, id)))
    )

  const collect: Tasks["collect"] = Effect.fnUntraced(function* (principal, { id, record }) {
    const key = taskKeyOf(principal, id)
    const json = record.status === "completed" ? yield* store.resultOf(key, record) : undefined
    uncollected.delete(key)
    if (!record.collected) yield* Effect.ignore(store.update(key, (latest) => ({ ...latest, collected: true })))
    return json === undefined ? undefined : (JSON.parse(json) as CallToolResult)
  })

  const cancel: Tasks["cancel"] = (principal, id) =>
    Effect.suspend(() => {
      let before: TaskRecord
      const cancelled = updateAndNotify(principal, id, (record) => {
        before = record
        // Whoever cancels knows the outcome, so the task counts as collected.
        return record.status === "working"
          ? { ...ended(record, { status: "cancelled" }, store.now()), collected: true }
          : record
      })
      return Effect.map(cancelled, (task) => task && { ...task, record: before })
    })

  const watch: Tasks["watch"] = (principal, id) => {
    const [key, latch] = [taskKeyOf(principal, id), Latch.makeUnsafe()]
    const add = (): unknown => watchers.set(key, (watchers.get(key) ?? new Set()).add(latch))
    const remove = (): unknown =>
      watchers.get(key)?.delete(latch) && watchers.get(key)?.size === 0 && watchers.delete(key)
    return Effect.as(
      Effect.acquireRelease(Effect.sync(add), () => Effect.sync(remove)),
      latch
    )
  }

  const stopAll = (): void => [...running.values()].forEach(({ controller }) => controller.abort(hostError("shutdown")))

  const isDrained = (): boolean => {
    dropStale()
    return running.size === 0 && uncollected.size === 0
  }
  const untilDrained = Effect.repeat(Effect.sleep(DRAIN_CHECK_INTERVAL), { until: isDrained })
  const drain = Effect.suspend(() => {
    isDraining = true
    if (isDrained() || drainTimeout === 0) return Effect.void
    return Effect.map(Effect.timeoutOption(untilDrained, drainTimeout), stopAll)
  })

  const sweep = Effect.andThen(
    Effect.sync(() => allowance.releaseExpired()),
    Effect.ignore(store.sweep)
  )
  if (reaper.sweepInterval) supervisor.every("expired task sweep", reaper.sweepInterval, sweep)
  yield* Effect.addFinalizer(() => {
    stopAll()
    return fibers.size === 0 ? Effect.void : Effect.timeoutOption(Fiber.awaitAll([...fibers]), drainTimeout)
  })

  return {
    start,
    read,
    collect,
    cancel,
    answer,
    watch,
    drain,
    stopAll
  }
})
