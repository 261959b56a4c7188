/** Counts the calls that are unsafe to repeat and may have run, so that the work around them is not repeated. */
import { Context, Effect, Latch, type Scope } from "effect"
import { PoolClosed } from "../../../core/Errors.ts"
import { SessionTerminated } from "../../../transport/Failures.ts"

/** How long a lease's loss waits to learn whether the lease's other calls in flight ran. */
const SIBLING_WAIT = 1000

/** The count of one lease, one scope, or one attempt of a workflow. A call counts until it shows that it did not run. */
export class Tally {
  private ended = 0
  private running = 0
  private sealed = false
  private readonly quiet = Latch.makeUnsafe(true)

  get count(): number {
    return this.ended + this.running
  }

  get isSealed(): boolean {
    return this.sealed
  }

  /** The count, once the running calls have ended or `SIBLING_WAIT` has passed. */
  get settledCount(): Effect.Effect<number> {
    const settled = this.running > 0 ? Effect.timeoutOption(this.quiet.await, SIBLING_WAIT) : Effect.void
    return Effect.map(settled, () => this.count)
  }

  enter(): void {
    if (this.running++ === 0) this.quiet.closeUnsafe()
  }

  leave(mayHaveRun: boolean): void {
    if (mayHaveRun) this.ended++
    if (--this.running === 0) this.quiet.openUnsafe()
  }

  /** From now on the workflow's calls cannot send, so a count of 0 stays 0. */
  seal(): void {
    this.sealed = true
  }
}

/** Counts `step` of a call in each of the tallies. */
export const counted = <A, E>(
  step: Effect.Effect<A, E>,
  tallies: ReadonlyArray<Tally>,
  history: { readonly mayHaveRun: boolean }
): Effect.Effect<A, E> =>
  tallies.length === 0
    ? step
    : Effect.acquireUseRelease(
        Effect.sync(() => tallies.forEach((tally) => tally.enter())),
        () => step,
        () => Effect.sync(() => tallies.forEach((tally) => tally.leave(history.mayHaveRun)))
      )

/** The tallies of the attempts of `Retry.workflow` around a fiber. Its children inherit them, detached ones too. */
export const Workflows = Context.Reference<ReadonlyArray<Tally>>("mcp-sessions/Workflows", { defaultValue: () => [] })

/** The failure of a call that outlived its attempt of a workflow. */
export const errorIfSealed = (name: string, workflows: ReadonlyArray<Tally>): PoolClosed | undefined => {
  if (!workflows.some((tally) => tally.isSealed)) return undefined
  const message = `${name}: this attempt of the workflow lost a session, and is over. The call did not run.`
  return new PoolClosed({ reason: "closed", message })
}

const talliesOfScopes = new WeakMap<Scope.Scope, Tally>()

export const tallyOfScope = (scope: Scope.Scope): Tally => {
  const tally = talliesOfScopes.get(scope) ?? new Tally()
  talliesOfScopes.set(scope, tally)
  return tally
}

/**
 * For each loss that a pool has reported: the scopes that `Retry.onFreshSession` checks for calls. Empty if its call
 * had no scope.
 */
const scopesOfLosses = new WeakMap<SessionTerminated, ReadonlyArray<Scope.Scope>>()

/** Gives one caller its own copy of a loss, which all the calls on a session share. */
export const reportLoss = (
  { reason, message, exit }: SessionTerminated,
  scopes: ReadonlyArray<Scope.Scope>,
  lease?: Tally
): Effect.Effect<never, SessionTerminated> =>
  Effect.flatMap(lease?.settledCount ?? Effect.succeed(0), (completedCalls) => {
    const loss = new SessionTerminated({ reason, message, completedCalls, ...(exit && { exit }) })
    scopesOfLosses.set(loss, scopes)
    return Effect.fail(loss)
  })

/** Whether nothing unsafe may have run in the scope that met the loss. A loss that no pool made has only its `completedCalls` to go by. */
export const isScopeClean = (loss: SessionTerminated): boolean => {
  const scopes = scopesOfLosses.get(loss)
  return !scopes || (scopes.length > 0 && scopes.every((scope) => tallyOfScope(scope).count === 0))
}
