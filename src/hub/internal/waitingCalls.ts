/**
 * The calls that still wait for their first session in a user's pool. Other users may share that pool, so a reload
 * cannot shut it down to stop them. They would go on to open a session with the entry that the user has given up.
 */
import { Context, Effect, Exit, Fiber } from "effect"
import { ConnectionObserver } from "../../client/internal/call/call.ts"
import { PoolClosed } from "../../core/Errors.ts"
import type { Principal } from "../../core/internal/limits/turns.ts"
import { OutcomeUnknown, type SessionError } from "../../transport/Failures.ts"

type Work<A, R> = Effect.Effect<A, SessionError, R>

interface Waiter {
  readonly principal: Principal
  hadSession: boolean
  isWithdrawn: boolean
  fiber: Fiber.Fiber<unknown, SessionError> | undefined
}

export class WaitingCalls {
  private readonly poolName: string
  private readonly waiters = new Set<Waiter>()

  constructor(poolName: string) {
    this.poolName = poolName
  }

  /** Runs `call`, which `withdraw` can stop until it has a session. */
  run<A, R>(principal: Principal, call: Work<A, R>): Work<A, R> {
    return Effect.withFiber(({ context }) => {
      const waiter: Waiter = { principal, hadSession: false, isWithdrawn: false, fiber: undefined }
      const observe = Context.get(context, ConnectionObserver)
      const observed = Effect.provideService(call, ConnectionObserver, (connection, translate) => {
        waiter.hadSession = true
        this.waiters.delete(waiter)
        observe?.(connection, translate)
      })
      const start = Effect.map(Effect.forkChild(observed, { startImmediately: true }), (fiber) => {
        waiter.fiber = fiber
        if (!waiter.hadSession) this.waiters.add(waiter)
        return fiber
      })
      return Effect.acquireUseRelease(
        start,
        (fiber) =>
          Effect.flatMap(Fiber.await(fiber), (exit) =>
            waiter.isWithdrawn && Exit.hasInterrupts(exit) ? Effect.fail(this.failureOf(waiter)) : exit
          ),
        (fiber) => {
          this.waiters.delete(waiter)
          return Fiber.interrupt(fiber)
        }
      )
    })
  }

  withdraw(principal: Principal): void {
    for (const waiter of [...this.waiters]) {
      if (waiter.principal !== principal || waiter.hadSession) continue
      waiter.isWithdrawn = true
      waiter.fiber?.interruptUnsafe()
    }
  }

  /** A call does not stop at once, and may have got its session meanwhile. */
  private failureOf({ hadSession }: Waiter): SessionError {
    const cause = `${this.poolName}: a reload has changed or removed this server.`
    return hadSession
      ? new OutcomeUnknown({ reason: "closed", message: `${cause} The call may have run: check before you repeat it.` })
      : new PoolClosed({ reason: "closed", message: `${cause} The call did not run.` })
  }
}
