import { Cause, Duration, Effect, Exit, Predicate, Schedule, type Scope } from "effect"
import { backoff, jitter } from "../core/internal/backoff.ts"
import { type OutcomeUnknown, SessionTerminated, type Unavailable } from "../transport/Failures.ts"
import { isScopeClean, Tally, Workflows } from "./internal/call/tally.ts"
import { isLasting } from "./internal/lifecycle/lasting.ts"

/** The failures that a pool's `retry` is asked about. `OutcomeUnknown` comes only for calls that are safe to repeat. */
export type Repeatable = SessionTerminated | Unavailable | OutcomeUnknown

const BUDGET = 10_000
const MAX_DELAY = 2000

/** Goes at once to the first fresh session; otherwise backs off with jitter, within the budget. */
const policy = <E>(accepts: (error: E) => boolean): Schedule.Schedule<number, E> =>
  Schedule.fromStepWithMetadata(
    Effect.sync(() => {
      let healed = false
      let backoffs = 0
      return ({ input, attempt, elapsed }: Schedule.InputMetadata<E>) => {
        const asked = Predicate.isTagged(input, "Unavailable") ? ((input as E & Unavailable).retryAfter ?? 0) : 0
        if (!accepts(input) || elapsed + asked > BUDGET || elapsed >= BUDGET) return Cause.done(attempt)
        if (isLoss(input) && !healed) {
          healed = true
          return Effect.succeed<[number, Duration.Duration]>([attempt, Duration.zero])
        }
        return Effect.map(jitter(backoff(++backoffs, MAX_DELAY)), (delay): [number, Duration.Duration] => [
          attempt,
          Duration.millis(Math.round(Math.min(asked + delay, BUDGET - elapsed)))
        ])
      }
    })
  )

/**
 * Repeats at once on the first fresh session, otherwise backs off with jitter from 100 ms to 2 s, and gives up after
 * about 10 seconds. It does not wait for what a person has to mend: a command that cannot be started, a child that
 * has exited at its start twice in a row, or a certificate that is not trusted.
 *
 * ```ts
 * import { Schedule } from "effect"
 * import { Endpoint, Retry, SessionPool } from "mcp-sessions"
 *
 * const twiceAtMost = Retry.default.pipe(Schedule.while(({ attempt }) => attempt <= 2))
 * export const Crm = SessionPool.layer({ endpoint: Endpoint.http("https://crm.example.com/mcp"), retry: twiceAtMost })
 * ```
 */
const default_: Schedule.Schedule<number, Repeatable> = policy((error) => !isLasting(error))

export { default_ as default }

const isLoss = (error: unknown): error is SessionTerminated => Predicate.isTagged(error, "SessionTerminated")

/** A loss that a fresh session can cure, on a lease that had run nothing unsafe or on a handle. */
const isCurableLoss = (error: unknown): error is SessionTerminated =>
  isLoss(error) && error.completedCalls === 0 && error.reason !== "attached"

/**
 * For `Effect.retry` around `Effect.scoped`. Runs the work again when a session was lost, but only if no call that is
 * unsafe to repeat may have run under the `Scope` of the call that met the loss. With no scope it does not repeat. It
 * cannot see calls under an inner or an outer scope, so prefer `workflow`.
 */
export const onFreshSession: Schedule.Schedule<number, unknown> = policy(
  (error) => isCurableLoss(error) && isScopeClean(error)
)

const notRepeated = ({ reason, message, exit }: SessionTerminated, completedCalls: number): SessionTerminated => {
  const cause = message.replace(/ The (call did not run|workflow was not repeated).*$/, "")
  const why = `The workflow was not repeated: ${completedCalls} of its calls that are unsafe to repeat may have run.`
  return new SessionTerminated({ reason, message: `${cause} ${why}`, completedCalls, ...(exit && { exit }) })
}

/**
 * Gives each attempt of `effect` a scope of its own, and runs it again when a session was lost, but only if no call
 * inside it that is unsafe to repeat may have run: on any pool, through any handle or lease, in any child fiber. Calls
 * made through promises are not seen, and are repeated like any other side effect.
 *
 * `policy` is asked only about losses that are safe to repeat. Default: the pace of `Retry.default`.
 *
 * ```ts
 * import { Effect } from "effect"
 * import { Retry, SessionPool } from "mcp-sessions"
 *
 * export const report = Retry.workflow(
 *   Effect.gen(function* () {
 *     const session = yield* (yield* SessionPool).lease({ principal: "alice" })
 *     yield* session.callTool("select-dataset", { name: "sales" }, { idempotent: true })
 *     return yield* session.callTool("run-query", { sql: "select count(*) from orders" })
 *   })
 * )
 * ```
 */
export const workflow = <A, E, R, PolicyError = never, PolicyServices = never>(
  effect: Effect.Effect<A, E, R>,
  policy: Schedule.Schedule<unknown, SessionTerminated, PolicyError, PolicyServices> = default_
): Effect.Effect<A, E | PolicyError, Exclude<R, Scope.Scope> | PolicyServices> => {
  /** Fails with a loss that is safe to repeat. Any other end is its result, where the policy cannot see it. */
  const attempt = Effect.gen(function* () {
    const tally = new Tally()
    const exit = yield* Effect.exit(
      Effect.provideService(Effect.scoped(effect), Workflows, [...(yield* Workflows), tally])
    )
    if (Exit.isSuccess(exit)) return exit
    const errors = exit.cause.reasons.filter(Cause.isFailReason).map(({ error }) => error)
    if (errors.some(isLoss)) tally.seal()
    const [loss] = errors as Array<E & SessionTerminated>
    if (!loss || !errors.every(isLoss) || Cause.hasDies(exit.cause)) return exit
    if (tally.count > 0) return Exit.fail(notRepeated(loss, tally.count) as E)
    return errors.every(isCurableLoss) ? yield* Effect.fail(loss) : exit
  })
  return Effect.flatten(Effect.retry(attempt, policy))
}
