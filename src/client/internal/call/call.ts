/** A call, from its identity to its outcome. Start reading the client here. */

import { Cause, Context, Effect, Exit, Predicate, Result, Scope } from "effect"
import { always } from "../../../core/internal/always.ts"
import type { SessionError } from "../../../transport/Failures.ts"
import type { Health } from "../health.ts"
import type { Telemetry } from "../telemetry.ts"
import type { Borrow } from "./borrow.ts"
import { History } from "./history.ts"
import type { Identify } from "./identify.ts"
import type { ListCache } from "./listCache.ts"
import {
  type Attempt,
  type Call,
  Interceptor,
  isReadOnly,
  type Operation,
  type Proceed,
  type Source,
  sendsNothing
} from "./model.ts"
import { readCallOptions } from "./options.ts"
import type { CallPermits } from "./permit.ts"
import { withProgress } from "./progress.ts"
import { Recovery, type RecoveryParts } from "./recover.ts"
import type { Send } from "./send.ts"
import { counted, reportLoss, tallyOfScope, Workflows } from "./tally.ts"
import { isTraced, traced } from "./tracing.ts"

interface Steps {
  readonly identify: Identify
  readonly borrow: Borrow
  readonly callPermits: CallPermits
  readonly send: Send
  /** Absent in a pool that asks its server for every list. */
  readonly lists: ListCache | undefined
  readonly health: Health
  readonly onCalled: Telemetry["called"]
}

/** `A` is the result that the operation's kind gives. */
export type RunCall = <A>(source: Source, operation: Operation, options?: unknown) => Effect.Effect<A, SessionError>

export const makeRunCall = (
  { identify, borrow, callPermits, send, lists, health, onCalled }: Steps,
  parts: RecoveryParts
): RunCall => {
  const { settings, timers } = parts

  const sendCounted = (attempt: Attempt): Effect.Effect<unknown, SessionError> => {
    const { source, isRepeatable, workflows, history } = attempt.call
    const refusal = source.refusal?.()
    return refusal ? Effect.fail(refusal) : counted(send(attempt), isRepeatable ? [] : workflows, history)
  }

  /** The steps of every call, in order: identify, borrow, permit, send, recover. */
  const attempts = Effect.fnUntraced(function* (call: Call, recovery: Recovery) {
    const { history } = call
    let context = yield* identify(call)
    while (true) {
      const since = timers.now()
      let isAsked = false
      history.connection = undefined
      const outcome = yield* Effect.result(
        borrow(call, context, (connection) => {
          history.connection = connection
          const attempt = { call, connection, context }
          const proceed: Proceed = () => {
            const kept = lists?.get(attempt)
            isAsked = !kept && !sendsNothing(call.operation)
            return kept ? Effect.succeed(kept) : callPermits.permit(attempt, since, () => sendCounted(attempt))
          }
          return call.interceptor ? call.interceptor.intercept(attempt, proceed) : proceed()
        })
      )
      if (Result.isSuccess(outcome)) {
        if (isAsked) health.noteAnswer()
        return outcome.success
      }
      // An attempt with no session failed in its open, which has told `health` itself.
      if (history.connection) health.noteFailure(outcome.failure, false)
      context = yield* recovery.recover(outcome.failure, context)
    }
  })

  const withinTimeout = (call: Call): Effect.Effect<unknown, SessionError> => {
    const recovery = new Recovery(parts, call)
    const late = (): Effect.Effect<never, SessionError> => Effect.fail(recovery.outOfTime())
    return Effect.suspend(() => timers.limit(attempts(call, recovery), call.timeout, late))
  }

  /** What surrounds the attempts, from the inside out: the time limit, progress, the tallies, the span, the metrics. */
  const run = (call: Call): Effect.Effect<unknown, SessionError> => {
    const { operation, options } = call
    const reported = options.onProgress ? withProgress(parts, call, withinTimeout) : withinTimeout(call)
    const tallied = inScopeTallies(call, reported)
    if (sendsNothing(operation)) return tallied
    const startedAt = timers.now()
    return always(call.isTraced ? traced(tallied, call, settings.connector.url) : tallied, (exit) =>
      onCalled(operation.method, outcomeOf(exit), timers.now() - startedAt)
    )
  }

  return <A>(source: Source, operation: Operation, given?: unknown) =>
    Effect.withFiber<A, SessionError>(({ context: services }) => {
      const takesSchema = operation.kind === "tool" || operation.kind === "raw"
      const read = readCallOptions(settings.name, given, source.identity, takesSchema)
      if (Result.isFailure(read)) return Effect.fail(read.failure)
      const options = read.success
      const timeout = options.timeout ?? settings.totalTimeout
      return run({
        source,
        operation,
        options,
        services,
        timeout,
        deadline: timers.now() + timeout,
        isRepeatable: options.idempotent ?? isReadOnly(operation),
        isTraced: !sendsNothing(operation) && isTraced(services),
        workflows: Context.get(services, Workflows),
        interceptor: Context.get(services, Interceptor),
        history: new History()
      }) as Effect.Effect<A, SessionError>
    })
}

/**
 * Counts the call for its caller's scope, its lease and its lease's scope. These tallies count it from its start, since
 * nothing stops a call that is still waiting for a permit. A workflow can refuse such a call, and so counts only the send.
 */
const inScopeTallies = <A>(
  { source, services, isRepeatable, history }: Call,
  whole: Effect.Effect<A, SessionError>
): Effect.Effect<A, SessionError> => {
  const lease = source._tag === "Lease" ? source : undefined
  const own = Context.getOrUndefined(services, Scope.Scope)
  const scopes = [own, lease?.scope].filter(Predicate.isNotUndefined)
  const tallies = isRepeatable ? [] : [...scopes.map(tallyOfScope), ...(lease ? [lease.tally] : [])]
  return Effect.catchTag(counted(whole, tallies, history), "SessionTerminated", (loss) =>
    reportLoss(loss, own ? scopes : [], lease?.tally)
  )
}

/** The label of an outcome in metrics. */
const outcomeOf = (exit: Exit.Exit<unknown, SessionError>): string => {
  if (Exit.isSuccess(exit)) return "ok"
  return (
    exit.cause.reasons.find(Cause.isFailReason)?.error._tag ?? (Cause.hasDies(exit.cause) ? "defect" : "interrupted")
  )
}
