/** A call, from its identity to its outcome. Start reading the client here. */
import { Cause, Context, Effect, Exit, Result, Scope } from "effect"
import type { SessionError } from "../../../transport/Failures.ts"
import type { Connection } from "../connection/connection.ts"
import type { Telemetry } from "../telemetry.ts"
import type { Borrow } from "./borrow.ts"
import { History } from "./history.ts"
import type { Identify } from "./identify.ts"
import { type Call, isSafe, type Operation, type Source, sendsNothing } from "./model.ts"
import { type CallOptions, readCallOptions } from "./options.ts"
import type { Admission } from "./permit.ts"
import { ProgressReporter } from "./progress.ts"
import { Recovery, type RecoveryParts } from "./recover.ts"
import type { Send } from "./send.ts"
import { counted, reportLoss, type Tally, tallyOfScope, Workflows } from "./tally.ts"
import { isTraced, traced } from "./tracing.ts"

export interface Steps {
  readonly identify: Identify
  readonly borrow: Borrow
  readonly admission: Admission
  readonly send: Send
  readonly onCalled: Telemetry["called"]
}

/** `A` is the result that the operation's kind gives. */
export type RunCall = <A>(source: Source, operation: Operation, options?: unknown) => Effect.Effect<A, SessionError>

/** Is told which session each attempt of a call uses. */
export const ConnectionObserver = Context.Reference<((connection: Connection) => void) | undefined>(
  "mcp-sessions/ConnectionObserver",
  { defaultValue: () => undefined }
)

export const makeRunCall = ({ identify, borrow, admission, send, onCalled }: Steps, parts: RecoveryParts): RunCall => {
  const { settings, timers, warn } = parts

  /** The steps of every call, in order: identify, borrow, permit, send, recover. */
  const attempts = Effect.fnUntraced(function* (call: Call, recovery: Recovery) {
    const { history } = call
    let context = yield* identify(call)
    while (true) {
      const since = timers.now()
      history.connection = undefined
      const outcome = yield* Effect.result(
        borrow(call, context, (connection) => {
          history.connection = connection
          Context.get(call.services, ConnectionObserver)?.(connection)
          const attempt = { call, connection, context }
          return admission.permit(attempt, since, () =>
            counted(send(attempt), call.isRepeatable ? [] : call.workflows, history)
          )
        })
      )
      if (Result.isSuccess(outcome)) return outcome.success
      context = yield* recovery.recover(outcome.failure, context)
    }
  })

  /** What surrounds the attempts, from the inside out: the time limit, progress, the tallies, the span, the metrics. */
  const run = (call: Call): Effect.Effect<unknown, SessionError> => {
    const { source, operation, progress, history } = call
    const recovery = new Recovery(parts, call)
    const scope = Context.getOrUndefined(call.services, Scope.Scope)
    const limited = Effect.suspend(() =>
      timers.limit(attempts(call, recovery), call.timeout, () => Effect.fail(recovery.outOfTime()))
    )
    const reported = progress ? progress.beside(limited, timers, call.deadline) : limited
    const tallied = Effect.catchTag(counted(reported, talliesOf(call, scope), history), "SessionTerminated", (loss) =>
      reportLoss(loss, scope, source._tag === "Lease" ? source.tally : undefined)
    )
    if (sendsNothing(operation)) return tallied
    const startedAt = timers.now()
    return Effect.onExit(call.isTraced ? traced(tallied, call, settings.connector.url) : tallied, (exit) =>
      Effect.sync(() => onCalled(operation.method, outcomeOf(exit), timers.now() - startedAt))
    )
  }

  const onProgressFailed = (cause: Cause.Cause<unknown>): void =>
    warn("onProgress", `${settings.name}: onProgress failed; the call goes on.`, { cause })

  const describe = (
    source: Source,
    operation: Operation,
    options: CallOptions,
    services: Context.Context<never>
  ): Call => {
    const timeout = options.timeout ?? settings.totalTimeout
    return {
      source,
      operation,
      options,
      services,
      timeout,
      deadline: timers.now() + timeout,
      isSafe: isSafe(operation),
      isRepeatable: options.idempotent ?? isSafe(operation),
      isTraced: !sendsNothing(operation) && isTraced(services),
      workflows: Context.get(services, Workflows),
      progress: options.onProgress && new ProgressReporter(options.onProgress, onProgressFailed),
      history: new History()
    }
  }

  return <A>(source: Source, operation: Operation, given?: unknown) =>
    Effect.withFiber<A, SessionError>(({ context: services }) => {
      const options = readCallOptions(
        settings.name,
        given,
        source.identity,
        operation.kind === "tool" || operation.kind === "raw"
      )
      if (Result.isFailure(options)) return Effect.fail(options.failure)
      return run(describe(source, operation, options.success, services)) as Effect.Effect<A, SessionError>
    })
}

/** A workflow counts a call only while it sends, since sealing stops it before. Nothing stops it for these, which count all of it. */
const talliesOf = ({ source, isRepeatable }: Call, scope: Scope.Scope | undefined): ReadonlyArray<Tally> => {
  if (isRepeatable) return []
  const ofCaller = scope ? [tallyOfScope(scope)] : []
  return source._tag === "Lease" ? [...ofCaller, source.tally, tallyOfScope(source.scope)] : ofCaller
}

/** The label of an outcome in metrics. */
const outcomeOf = (exit: Exit.Exit<unknown, SessionError>): string => {
  if (Exit.isSuccess(exit)) return "ok"
  return (
    exit.cause.reasons.find(Cause.isFailReason)?.error._tag ?? (Cause.hasDies(exit.cause) ? "defect" : "interrupted")
  )
}
