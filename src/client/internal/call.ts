/** One call, from its headers to its outcome: what is repeated, and what the final failure may claim. */
import type { Progress } from "@modelcontextprotocol/client"
import { Cause, Context, Duration, Effect, Exit, Fiber, Predicate, Pull, Queue, Schedule } from "effect"
import { runCallback } from "../../core/internal/callback.ts"
import type { HeaderMap } from "../../protocol/headers.ts"
import type { Params } from "../../protocol/messages.ts"
import {
  OutcomeUnknown,
  type SessionError,
  SessionTerminated,
  type Unauthorized,
  Unavailable
} from "../../transport/Failures.ts"
import { judge } from "../../transport/internal/judge.ts"
import type { Repeatable } from "../Retry.ts"
import type { Session } from "../Session.ts"
import { NO_AFFINITY_ADVICE } from "./backoff.ts"
import type { CallOptions } from "./callOptions.ts"
import type { Connection } from "./connection.ts"
import type { Account, Caller } from "./credentials.ts"
import { asHook, hookError, withServices } from "./hooks.ts"
import type { Asker, Pending } from "./pending.ts"
import type { Pool } from "./shared.ts"
import { READER_BUFFER } from "./telemetry.ts"

export interface Operation<A = unknown> {
  readonly method: string
  /** The tool or the prompt. */
  readonly target?: string | undefined
  /** It changes nothing on the server. */
  readonly safe: boolean
  readonly run: (connection: Connection, call: Call) => Effect.Effect<A, SessionError>
}

/** How calls reach their session. */
export interface Route {
  readonly identify: (call: Call, refreshed: boolean) => Effect.Effect<Caller, SessionError>
  readonly borrow: <A>(
    call: Call,
    use: (connection: Connection) => Effect.Effect<A, SessionError>
  ) => Effect.Effect<A, SessionError>
  /** Whether a lost session gives way to a fresh one. */
  readonly replaces: boolean
  /** Present for the session of a hook or a handler, which takes what its asker was provided. */
  readonly meta?: Params
}

/** Is told which session each attempt of a call uses. */
export const Overhearer = Context.Reference<((connection: Connection) => void) | undefined>("mcp-sessions/Overhearer", {
  defaultValue: () => undefined
})

/** Whether a failure leaves it open that the call ran. */
export const mayHaveRun = ({ _tag }: SessionError): boolean =>
  _tag === "OutcomeUnknown" || _tag === "ToolError" || _tag === "InvalidResult"

type Step = (now: number, error: Repeatable) => Pull.Pull<[unknown, Duration.Duration], never, unknown>

export class Call<A = unknown> implements Asker {
  readonly pool: Pool
  readonly operation: Operation<A>
  readonly options: CallOptions
  readonly context: Context.Context<never>
  readonly handlers: Session.Handlers | undefined
  caller!: Caller
  headers!: HeaderMap
  meta: Params | undefined
  onProgress: ((progress: Progress) => void) | undefined
  outgoing: Pending | undefined
  /** The session of the current attempt. */
  connection: Connection | undefined
  /** What the next `input_required` round adds to the request. Once it is set, the call has begun to run. */
  round: { readonly count: number; readonly params: Params } | undefined
  private readonly route: Route
  private readonly deadline: number
  private readonly timeout: number
  private step: Step | undefined
  private refreshed: ReadonlyArray<Unauthorized["reason"]> = []
  private last: SessionError | undefined
  private earlier: OutcomeUnknown | undefined
  /** Set while `onProgress` catches up with a call that has ended. */
  private outcome: Exit.Exit<A, SessionError> | undefined

  constructor(
    pool: Pool,
    route: Route,
    operation: Operation<A>,
    options: CallOptions,
    context: Context.Context<never>
  ) {
    this.pool = pool
    this.route = route
    this.operation = operation
    this.options = options
    this.context = context
    this.handlers = options.handlers
    this.meta = options.meta
    this.timeout = options.timeout ?? pool.settings.totalTimeout
    this.deadline = pool.timers.now() + this.timeout
  }

  get isRepeatable(): boolean {
    return this.options.idempotent ?? this.operation.safe
  }

  /** Whether it may have run, at this moment. */
  get hasBegun(): boolean {
    return Boolean(this.outgoing?.sent || this.earlier || this.round)
  }

  run(): Effect.Effect<A, SessionError> {
    if (this.timeout === 0 || this.pool.timers.isEnded) return Effect.fail(this.timedOut())
    const attempts = Effect.flatMap(this.prepare(), () => this.attempt())
    const { onProgress } = this.options
    const work = onProgress ? this.reporting(attempts, onProgress) : attempts
    const limited = this.pool.timers.limit(work, this.timeout, () => this.outcome ?? Effect.fail(this.timedOut()))
    return Effect.catch(limited, (error) => Effect.fail(this.conclude(error)))
  }

  private prepare(): Effect.Effect<unknown, SessionError> {
    const { settings, supervisor } = this.pool
    const { name, meta: provider } = settings
    const identified = this.identify()
    if (this.route.meta) this.meta = { ...this.route.meta, ...this.meta }
    if (!provider || this.route.meta) return identified
    const provided = withServices(
      runCallback(() => provider(this.caller.who.identity)),
      supervisor.context
    )
    return Effect.flatMap(Effect.andThen(identified, asHook(provided, name, "meta")), (meta = {}) => {
      if (!Predicate.isObject(meta)) {
        return Effect.fail(hookError(name, "meta", undefined, "gave no object"))
      }
      this.meta = { ...meta, ...this.meta }
      return Effect.void
    })
  }

  private identify(refreshed?: Account): Effect.Effect<void, SessionError> {
    const { credentials, headers } = this.options
    return this.route.identify(this, refreshed !== undefined).pipe(
      Effect.flatMap((caller) => {
        const given = credentials && { ...caller.given, ...credentials }
        return this.pool.credentials.authenticate(given ? { ...caller, given, headers: given } : caller, refreshed)
      }),
      Effect.map((caller) => {
        this.caller = caller
        this.headers = headers ? { ...caller.headers, ...headers } : caller.headers
      })
    )
  }

  private attempt(): Effect.Effect<A, SessionError> {
    this.connection = undefined
    this.outgoing = undefined
    const attempt = this.route.borrow(this, (connection) => {
      this.connection = connection
      Context.get(this.context, Overhearer)?.(connection)
      return this.operation.run(connection, this)
    })
    return Effect.catch(attempt, (error) => Effect.flatMap(this.recover(error), () => this.attempt()))
  }

  /** Succeeds when the call should be sent again. */
  private recover(error: SessionError): Effect.Effect<void, SessionError> {
    const { pool, connection } = this
    const gone = connection?.lost !== undefined
    this.last = error
    if (gone && (error._tag === "SessionTerminated" || error._tag === "OutcomeUnknown")) {
      pool.leases.invalidate(connection.key, connection.generation, "lost")
    }
    const canReplace = this.route.replaces && pool.settings.onLost === "replace" && connection?.origin !== "attached"
    switch (error._tag) {
      case "Unauthorized":
        if (this.refreshed.includes(error.reason) || !pool.credentials.canRefresh(error)) return Effect.fail(error)
        this.refreshed = [...this.refreshed, error.reason]
        return Effect.flatMap(this.unlessStopped(pool.credentials.refresh(this.caller, error)), (account) =>
          this.identify(account)
        )
      case "SessionTerminated":
        // A session that died while it opened had no state to lose.
        return canReplace || !connection ? this.backOff(error) : Effect.fail(error)
      case "Unavailable":
        if (error.reason === "connect" && connection) pool.telemetry.warn("unavailable", error.message)
        return this.backOff(error)
      case "OutcomeUnknown":
        if (!this.isRepeatable || (gone && !canReplace) || error.reason === "closed" || error.reason === "unfinished") {
          return Effect.fail(error)
        }
        this.earlier = error
        this.outgoing = undefined
        return this.backOff(error)
      default:
        return Effect.fail(error)
    }
  }

  private backOff(error: Repeatable): Effect.Effect<void, SessionError> {
    const { settings, supervisor, timers } = this.pool
    const step = this.step
      ? Effect.succeed(this.step)
      : Schedule.toStep(settings.retry as Schedule.Schedule<unknown, Repeatable>)
    const decision = Effect.flatMap(step, (step) => {
      this.step = step
      return step(supervisor.clock.currentTimeMillisUnsafe(), error)
    })
    return Pull.matchEffect(withServices(decision, supervisor.context), {
      onDone: () => Effect.fail(error),
      onFailure: (cause) => Effect.die(Cause.squash(cause)),
      onSuccess: ([, delay]) => {
        const asked = error._tag === "Unavailable" ? (error.retryAfter ?? 0) : 0
        if (timers.now() + asked >= this.deadline) return Effect.fail(error)
        return this.unlessStopped(Effect.sleep(Math.max(Duration.toMillis(delay), asked)))
      }
    })
  }

  /** A wait that shutdown cuts short. The next attempt then finds the pool closed. */
  private unlessStopped<B, E>(wait: Effect.Effect<B, E>): Effect.Effect<B | undefined, E> {
    // A lease may go on during the drain, and must not spin through it.
    return this.route.replaces || this.connection?.closed !== false
      ? Effect.raceFirst(wait, Effect.as(this.pool.stopping.await, undefined))
      : wait
  }

  private timedOut(): SessionError {
    if (this.pool.timers.isEnded) {
      const circumstances = { name: this.pool.settings.name, opening: false, hasSession: false, secrets: [], now: 0 }
      return judge({ _tag: "Closed", sent: this.outgoing?.sent ?? false, shutdown: true }, circumstances).error
    }
    const cause = `${this.pool.settings.name}: the call ran out of time after ${this.timeout} ms`
    if (this.outgoing?.sent) {
      return new OutcomeUnknown({
        reason: "timeout",
        message: `${cause}. It may have run: check before you repeat it.`
      })
    }
    const exit = this.last && "exit" in this.last ? this.last.exit : undefined
    const last = this.last ? ` The last failure was: ${this.last.message}` : " It was not sent; raise its timeout."
    return new Unavailable({ reason: "timeout", message: `${cause}.${last}`, ...(exit && { exit }) })
  }

  /** The last attempt's failure, corrected for what went before it. */
  private conclude(error: SessionError): SessionError {
    const { settings, backoff } = this.pool
    if (error._tag === "SessionTerminated") {
      const { completedCalls } = error
      if (this.connection?.origin === "attached") {
        const message = `${settings.name}: the attached session is gone. The call did not run; open a session of your own.`
        error = new SessionTerminated({ reason: "attached", message, completedCalls })
      } else if (error.reason === "forgotten" && backoff.keepsDying(this.caller.key)) {
        const message = `${settings.name}: ${NO_AFFINITY_ADVICE}. The call did not run.`
        error = new SessionTerminated({ reason: "no-affinity", message, completedCalls })
      }
    }
    // A server's rejection of a later round is its answer to the whole call.
    const answered = error._tag === "RequestError" && error.reason === "rpc" && !this.earlier
    if (this.operation.safe || mayHaveRun(error) || answered || !(this.earlier || this.round)) return error
    const message = `${settings.name}: the call may have run in part or in full, and could not be finished. ${error.message.replace(/ The call did not run.*$/, "")}`
    return new OutcomeUnknown({ reason: "unfinished", message, cause: error })
  }

  /** Runs `onProgress` in order beside the call, and lets it catch up before the call returns. */
  private reporting(
    work: Effect.Effect<A, SessionError>,
    onProgress: (progress: Progress) => unknown
  ): Effect.Effect<A, SessionError> {
    const { settings, telemetry } = this.pool
    const failed = Effect.sync(() =>
      telemetry.warn("onProgress", `${settings.name}: onProgress failed; the call goes on.`)
    )
    return Effect.gen({ self: this }, function* () {
      const queue = yield* Queue.sliding<Progress, Cause.Done>(READER_BUFFER)
      this.onProgress = (progress) => Queue.offerUnsafe(queue, progress)
      const report = Effect.flatMap(Queue.take(queue), (progress) =>
        Effect.catchCause(
          runCallback<unknown, never>(() => onProgress(progress)),
          () => failed
        )
      )
      const reporter = yield* Effect.forkChild(Effect.forever(report, { disableYield: true }))
      const exit = yield* Effect.exit(work)
      this.outcome = exit
      yield* Queue.end(queue)
      yield* Fiber.await(reporter)
      return yield* exit
    })
  }
}

/** The label of an outcome in metrics. */
export const outcomeOf = (exit: Exit.Exit<unknown, SessionError>): string => {
  if (Exit.isSuccess(exit)) return "ok"
  return (
    exit.cause.reasons.find(Cause.isFailReason)?.error._tag ?? (Cause.hasDies(exit.cause) ? "defect" : "interrupted")
  )
}
