/**
 * Polls a task until it has ended, in either form. It runs inside an attempt, after that has given its permits back, so
 * the session stays borrowed and the call's time limit holds. If the session is lost the attempt fails, and the next
 * one goes on polling: nothing here sends the call again.
 */
import type { Progress } from "@modelcontextprotocol/client"
import { Context, Effect, Exit, Latch, Number as Num, Predicate, Result, Scope } from "effect"
import { backoff } from "../../../core/internal/backoff.ts"
import type { Params } from "../../../protocol/messages.ts"
import { hasEnded, isTaskStatus, TASK_PROGRESS_KEY, TASK_RESULT_KEY } from "../../../protocol/tasks.ts"
import type { SessionError } from "../../../transport/Failures.ts"
import { judge } from "../../../transport/internal/judge.ts"
import type { Basics } from "../basics.ts"
import { type Attempt, type HookSource, Interceptor, type Operation } from "../call/model.ts"
import { malformed } from "../call/results.ts"
import { Workflows } from "../call/tally.ts"
import type { Connection } from "../connection/connection.ts"
import { takeQuestionsOf } from "../connection/serverRequests.ts"
import { isBadReply, isUnknownTask, mayPollAgainAfter, unfinished } from "./outcomes.ts"
import { TaskQuestions } from "./questions.ts"

/** The bounds on the interval that a server asks for. */
const POLL_INTERVAL = { minimum: 50, maximum: 60_000 }
/** The longest interval where the server names none, and after a poll that failed. */
const DEFAULT_INTERVAL = 1000
/** After this many bad replies in a row, the fault no longer counts as transient, and polling stops. */
const MAX_BAD_REPLIES = 5
const CANCEL_TIMEOUT = 5000

interface FollowParts extends Basics<"settings" | "supervisor" | "timers" | "credentials"> {
  readonly runCall: (source: HookSource, operation: Operation, options: unknown) => Effect.Effect<Params, SessionError>
  /** Keeps the session open until the result is called. */
  readonly retain: (connection: Connection) => (() => void) | undefined
}

/** Gives the task's result, unchecked. */
export type FollowTask = (attempt: Attempt, taskId: string) => Effect.Effect<Params, SessionError>

/** A poll is no call of the program's: no tally counts it, and no relay sees it. */
const asPoll = (services: Context.Context<never>): Context.Context<never> =>
  Context.omit(Workflows, Interceptor, Scope.Scope)(services as Context.Context<Scope.Scope>)

class Follower {
  private readonly parts: FollowParts
  private readonly attempt: Attempt
  private readonly taskId: string
  /** Opened by whatever makes the next poll due early. */
  private readonly due = Latch.makeUnsafe()
  private readonly questions: TaskQuestions
  private polls = 0
  private interval: number | undefined
  /** Set while every poll fails. */
  private trouble: { readonly since: number; badReplies: number } | undefined
  private reports = 0
  private lastReport: string | number | undefined
  private isOver = false

  constructor(parts: FollowParts, attempt: Attempt, taskId: string) {
    this.parts = parts
    this.attempt = attempt
    this.taskId = taskId
    this.questions = new TaskQuestions(attempt, () => this.due.openUnsafe())
  }

  run(): Effect.Effect<Params, SessionError> {
    const { connection, context, call } = this.attempt
    const stops = [
      takeQuestionsOf(connection, this.taskId, context),
      connection.watch({
        onStateChange: () => this.due.openUnsafe(),
        onNotification: ({ method, params }) =>
          method.startsWith("notifications/tasks") && params?.taskId === this.taskId && this.due.openUnsafe()
      })
    ]
    return Effect.onExit(this.untilEnded(), (exit) =>
      Effect.sync(() => {
        stops.forEach((stop) => stop())
        // A task that `callTool` started is cancelled with its call, since nobody else has its id.
        if (Exit.isFailure(exit) && call.operation.task !== "wait" && !this.isOver) this.cancel()
      })
    )
  }

  private untilEnded(): Effect.Effect<Params, SessionError> {
    const { timers } = this.parts
    return Effect.gen({ self: this }, function* () {
      while (true) {
        this.due.closeUnsafe()
        if (this.mustStop) return yield* this.errorOf(this.attempt.connection.closedFault(true))
        const step = yield* Effect.result(Effect.flatMap(this.request("tasks/get"), (task) => this.advance(task)))
        if (Result.isFailure(step)) yield* this.endure(step.failure)
        else if (step.success) return step.success
        else this.trouble = undefined
        yield* timers.limit(this.due.await, this.pause(), () => Effect.void)
      }
    })
  }

  /** Succeeds if polling should go on after this failure. */
  private endure(error: SessionError): Effect.Effect<void, SessionError> {
    const { timers, settings } = this.parts
    if (this.isOver) return Effect.fail(error)
    if (isUnknownTask(error)) return this.end("the task is not known, or no longer", error)
    if (error._tag !== "RequestError" && !mayPollAgainAfter(error) && !isBadReply(error)) return Effect.fail(error)
    this.trouble ??= { since: timers.now(), badReplies: 0 }
    const isRefused = isBadReply(error) ? ++this.trouble.badReplies >= MAX_BAD_REPLIES : error._tag === "RequestError"
    if (!isRefused && timers.now() - this.trouble.since < settings.totalTimeout) return Effect.void
    return Effect.fail(unfinished(settings.name, "the server does not say what has become of the task", error))
  }

  /** Shutdown lets `callTool` drain, but stops a wait for `task.result` at once. */
  private get mustStop(): boolean {
    const { connection, call } = this.attempt
    const isCollecting = call.operation.task === "wait" && connection.closeReason === "shutdown"
    return !connection.loss && (connection.isClosed || isCollecting || this.parts.timers.isEnded)
  }

  private pause(): number {
    const own = backoff(++this.polls, DEFAULT_INTERVAL, POLL_INTERVAL.minimum)
    return this.trouble ? Math.max(own, this.interval ?? 0) : (this.interval ?? own)
  }

  /** Acts on a poll's answer. Gives the task's result, or nothing if it has yet to end. */
  private advance(task: Params): Effect.Effect<Params | undefined, SessionError> {
    const { status, pollIntervalMs = task.pollInterval } = task
    if (!isTaskStatus(status)) {
      return Effect.fail(malformed(this.attempt, "the task has no valid status. Assume that the call ran", task))
    }
    if (Predicate.isNumber(pollIntervalMs)) this.interval = Num.clamp(pollIntervalMs, POLL_INTERVAL)
    if (status === "cancelled") return this.end("the task was cancelled")
    this.report(task, hasEnded(status))
    if (!this.attempt.connection.isModern) return status === "working" ? Effect.undefined : this.collect(status)
    if (!hasEnded(status)) return this.answer(task.inputRequests)
    this.isOver = true
    return status === "completed" ? this.resultOf(task) : this.failureOf(task)
  }

  /** In revision 2025-11-25 this request brings the task's questions, and then its result. */
  private collect(status: string): Effect.Effect<Params | undefined, SessionError> {
    return Effect.catch(this.request("tasks/result"), (error) => {
      // The request is silent for as long as a question waits for somebody else's answer.
      if (status === "input_required" && error._tag === "OutcomeUnknown" && error.reason === "timeout")
        return Effect.undefined
      const isStopped = error._tag === "OutcomeUnknown" && error.reason === "server-error" && !error.status
      const isAnswer = isStopped || (error._tag === "RequestError" && error.reason === "rpc")
      if (!isAnswer || (isStopped && status === "completed")) return Effect.fail(error)
      // FastMCP refuses to wait, and the task may have been cancelled meanwhile. The next poll tells.
      if (status === "input_required") return Effect.undefined
      if (isStopped) return this.end("the server stopped the task before it had finished", error)
      if (isUnknownTask(error)) return this.end("the task's result is not known, or no longer", error)
      this.isOver = true
      return Effect.fail(error)
    })
  }

  private answer(inputRequests: unknown): Effect.Effect<undefined, SessionError> {
    return Effect.flatMap(this.questions.answersTo(inputRequests), (answers) => {
      if (answers.length === 0) return Effect.undefined
      return Effect.as(this.request("tasks/update", { inputResponses: Object.fromEntries(answers) }), undefined)
    })
  }

  private resultOf(task: Params): Effect.Effect<Params, SessionError> {
    if (!Predicate.isObject(task.result)) {
      return Effect.fail(malformed(this.attempt, "the task has completed, but has no result", task))
    }
    const { resultType, ...rest } = task.result
    return Effect.succeed(resultType === "complete" ? rest : task.result)
  }

  /** A task's error is the one that a plain call would have got. */
  private failureOf({ error }: Params): Effect.Effect<Params, SessionError> {
    const { code, message, data } = Predicate.isObject(error) ? error : ({} as Params)
    const result = Predicate.isObject(data) ? data[TASK_RESULT_KEY] : undefined
    if (Predicate.isObject(result) && result.isError === true) return Effect.succeed(result)
    if (!Predicate.isNumber(code) || Predicate.isTagged(data, "OutcomeUnknown")) {
      return this.end("the server stopped the task before it had finished")
    }
    const text = Predicate.isString(message) ? message : ""
    return Effect.fail(this.errorOf({ _tag: "RpcError", error: { code, message: text, data } }))
  }

  /** Without a number from the server, each new status message counts as one step. */
  private report({ statusMessage, _meta }: Params, isLast: boolean): void {
    const { onProgress, peer } = this.attempt.context
    const given = Predicate.isObject(_meta) ? _meta[TASK_PROGRESS_KEY] : undefined
    const exact = Predicate.isObject(given) && Predicate.isNumber(given.progress) ? (given as Progress) : undefined
    const message = !isLast && Predicate.isString(statusMessage) ? statusMessage : undefined
    const report = exact?.progress ?? message
    if (report === undefined || report === this.lastReport) return
    this.lastReport = report
    const progress = exact ?? { progress: ++this.reports, message }
    onProgress?.(progress)
    peer?.onProgress(progress)
  }

  private end(problem: string, cause?: SessionError): Effect.Effect<never, SessionError> {
    this.isOver = true
    return Effect.fail(unfinished(this.parts.settings.name, problem, cause))
  }

  private errorOf(fault: Parameters<typeof judge>[0]): SessionError {
    const { connection, context } = this.attempt
    return judge(fault, connection.circumstances(context)).error
  }

  /** Sends one request about the task, with no permit, and with credentials that are current: a task may outlast a token. */
  private request(method: string, params?: Params, timeout = Infinity): Effect.Effect<Params, SessionError> {
    const { connection, context, call } = this.attempt
    const { credentials, runCall } = this.parts
    const headers = { ...call.options.headers, ...call.options.credentials }
    const options = {
      headers,
      timeout,
      idempotent: false,
      handlers: method === "tasks/result" ? context.handlers : undefined
    }
    const operation: Operation = { kind: "raw", method, params: { ...params, taskId: this.taskId } }
    return Effect.flatMap(credentials.renew(context.caller, undefined), (caller) =>
      Effect.updateContext(
        runCall({ _tag: "Hook", identity: caller, connection, trigger: { ...context, caller } }, operation, options),
        asPoll
      )
    )
  }

  private cancel(): void {
    const { connection } = this.attempt
    if (connection.loss || connection.isClosed) return
    const giveBack = this.parts.retain(connection)
    const cancelled = Effect.ignore(this.request("tasks/cancel", undefined, CANCEL_TIMEOUT))
    this.parts.supervisor.fork("cancel", cancelled).addObserver(() => giveBack?.())
  }
}

export const makeFollowTask =
  (parts: FollowParts): FollowTask =>
  (attempt, taskId) =>
    Effect.suspend(() => new Follower(parts, attempt, taskId).run())
