/** The last step of a call, after a failed attempt: it carries out what `decide` says. */
import { Cause, Context, Duration, Effect, type Latch, Pull, Schedule } from "effect"
import type { SessionError, Unauthorized } from "../../../transport/Failures.ts"
import { asOutage } from "../../../transport/internal/wording.ts"
import type { Basics } from "../basics.ts"
import type { Connection } from "../connection/connection.ts"
import type { RequestContext } from "../connection/context.ts"
import { type Decision, decide, type OutOfTime } from "./decision.ts"
import type { Identify } from "./identify.ts"
import { type Call, isReadOnly } from "./model.ts"

export interface RecoveryParts extends Basics<"settings" | "supervisor" | "timers" | "warn" | "hooks" | "accounts"> {
  readonly identify: Identify
  readonly keepsDying: (key: string) => boolean
  /** Takes the call's session out of the pool, now that a caller has been told of its loss. */
  readonly dropLost: (connection: Connection) => void
  /** Opens when shutdown begins. */
  readonly stopping: Latch.Latch
}

/** Set around a call whose failure nobody is told of. With `onLost: "fail"`, it leaves a loss for the next call to meet. */
export const IsUnattended = Context.Reference<boolean>("mcp-sessions/IsUnattended", { defaultValue: () => false })

type NextContext = Effect.Effect<RequestContext, SessionError>

type Step = (now: number, error: SessionError) => Pull.Pull<[unknown, Duration.Duration], never, unknown>

/** What one call has tried in order to recover. */
export class Recovery {
  private readonly parts: RecoveryParts
  private readonly call: Call
  private refreshedFor: ReadonlyArray<Unauthorized["reason"]> = []
  private lastFailure: SessionError | undefined
  private policy: Step | undefined

  constructor(parts: RecoveryParts, call: Call) {
    this.parts = parts
    this.call = call
  }

  /** Gives the context for the next attempt, or the call's failure. */
  recover(failure: SessionError, context: RequestContext): NextContext {
    const { connection } = this.call.history
    const { dropLost, warn } = this.parts
    this.lastFailure = failure
    const tellsOfLoss = failure._tag === "SessionTerminated" || failure._tag === "OutcomeUnknown"
    if (connection?.loss && tellsOfLoss && !Context.get(this.call.services, IsUnattended)) dropLost(connection)
    if (connection && failure._tag === "Unavailable" && failure.reason === "connect")
      warn("unavailable", asOutage(failure))
    const { next, error } = this.decide(failure, context)
    if (next === "refresh") return this.refresh(failure as Unauthorized, context)
    return next === "repeat" ? Effect.as(this.backOff(failure, error), context) : Effect.fail(error)
  }

  outOfTime(): SessionError {
    const { call, lastFailure, parts } = this
    return this.decide({ _tag: "OutOfTime", timeout: call.timeout, isShutdown: parts.timers.isEnded, lastFailure })
      .error
  }

  private decide(failure: SessionError | OutOfTime, context?: RequestContext): Decision {
    const { settings, accounts, keepsDying } = this.parts
    const { source, operation, isRepeatable, history } = this.call
    const { connection } = history
    return decide(failure, history.ran, {
      name: settings.name,
      isReadOnly: isReadOnly(operation),
      isRepeatable,
      session: connection ? (connection.loss ? "lost" : "kept") : "none",
      isAttached: connection?.origin === "attached",
      mayReplace: source._tag === "Handle" && settings.onLost === "replace",
      keepsDying: context !== undefined && keepsDying(context.caller.key),
      canRefresh:
        failure._tag === "Unauthorized" && !this.refreshedFor.includes(failure.reason) && accounts.canRefresh(failure)
    })
  }

  private refresh(refusal: Unauthorized, { caller, meta }: RequestContext): NextContext {
    const { accounts, identify } = this.parts
    this.refreshedFor = [...this.refreshedFor, refusal.reason]
    return this.unlessStopping(accounts.refresh(caller, refusal)).pipe(
      Effect.flatMap((account) => identify(this.call, { account, meta })),
      Effect.mapError((failure) => this.decide(failure).error)
    )
  }

  /** Waits as the `retry` policy says, and no less than `Retry-After`. Fails with `error` if there is to be no repeat. */
  private backOff(failure: SessionError, error: SessionError): Effect.Effect<void, SessionError> {
    const { settings, supervisor, timers, hooks } = this.parts
    const policy = this.policy
      ? Effect.succeed(this.policy)
      : Schedule.toStep(settings.retry as Schedule.Schedule<unknown, SessionError>)
    const asked = Effect.flatMap(policy, (step) => {
      this.policy = step
      return step(supervisor.clock.currentTimeMillisUnsafe(), failure)
    })
    return Pull.matchEffect(hooks.provide(asked), {
      onDone: () => Effect.fail(error),
      onFailure: (cause) => Effect.die(Cause.squash(cause)),
      onSuccess: ([, delay]) => {
        const retryAfter = failure._tag === "Unavailable" ? (failure.retryAfter ?? 0) : 0
        if (timers.now() + retryAfter >= this.call.deadline) return Effect.fail(error)
        return this.unlessStopping(Effect.sleep(Math.max(Duration.toMillis(delay), retryAfter)))
      }
    })
  }

  /**
   * Shutdown ends a handle's wait, and its next attempt finds the pool closed. A lease's session works during the
   * drain, so it waits in full.
   */
  private unlessStopping<A, E>(wait: Effect.Effect<A, E>): Effect.Effect<A | undefined, E> {
    const { source } = this.call
    const keepsPace = source._tag !== "Handle" && !source.connection.isClosed
    return keepsPace ? wait : Effect.raceFirst(wait, Effect.as(this.parts.stopping.await, undefined))
  }
}
