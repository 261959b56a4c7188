import { Effect } from "effect"
import { PoolExhausted } from "../../../core/Errors.ts"
import { always } from "../../../core/internal/always.ts"
import { tooManyWaiters } from "../../../core/internal/lease/refusals.ts"
import type { Permits, Waiter } from "../../../core/internal/limits/permits.ts"
import type { Principal } from "../../../core/internal/limits/turns.ts"
import type { SessionError } from "../../../transport/Failures.ts"
import type { Basics } from "../basics.ts"
import { type Attempt, sendsNothing } from "./model.ts"

interface CallPermitsParts extends Basics<"settings" | "timers"> {
  /** Bounds the calls in flight on all sessions together. */
  readonly permits: Permits
  readonly sharedPermits: Permits | undefined
  /** How many callers wait for a session. They count towards `maxWaiters` too. */
  readonly waitingForSession: () => number
  readonly onChange: () => void
  readonly onAdmitted: (waited: number) => void
}

type Work<A> = Effect.Effect<A, SessionError>
type Limit = "maxConcurrency" | "maxConcurrencyPerSession"

/** What the two waits of one attempt share. */
interface Wait {
  readonly principal: Principal
  /** The end of their one `acquireTimeout`. */
  until?: number
}

/** What `send` gives when the rest of its work only waits, as for a task. That runs once the permits are given back. */
export class AfterPermit {
  readonly rest: Work<unknown>

  constructor(rest: Work<unknown>) {
    this.rest = rest
  }
}

const finish = (sent: unknown): Work<unknown> => (sent instanceof AfterPermit ? sent.rest : Effect.succeed(sent))

/** The third step of a call: a permit of its session, and one of the pool. */
export class CallPermits {
  private readonly parts: CallPermitsParts
  private waiters = 0

  constructor(parts: CallPermitsParts) {
    this.parts = parts
  }

  get waiting(): number {
    return this.waiters
  }

  permit(attempt: Attempt, since: number, send: () => Work<unknown>): Work<unknown> {
    const { source, operation } = attempt.call
    const needsNone = source._tag === "Hook" || sendsNothing(operation) || operation.task === "wait"
    return Effect.flatMap(needsNone ? send() : this.holdingAll(attempt, since, send), finish)
  }

  /** The session's permit comes first, so that a queue for one session holds none of the pool's. */
  private holdingAll<A>({ call, connection }: Attempt, since: number, send: () => Work<A>): Work<A> {
    const { timers, permits, sharedPermits, onAdmitted } = this.parts
    const admitted = Effect.suspend(() => {
      onAdmitted(timers.now() - since)
      return send()
    })
    const wait = { principal: call.source.identity.identity.principal }
    const amongPools = sharedPermits ? this.holding(sharedPermits, "maxConcurrency", wait, admitted) : admitted
    const inPool = this.holding(permits, "maxConcurrency", wait, amongPools)
    return this.holding(connection.permits, "maxConcurrencyPerSession", wait, inPool)
  }

  private holding<A>(permits: Permits, limit: Limit, wait: Wait, effect: Work<A>): Work<A> {
    return Effect.uninterruptibleMask((restore): Work<A> => {
      const { principal } = wait
      if (permits.tryTake(principal)) return always(restore(effect), () => permits.release(principal))
      const { settings, timers, waitingForSession } = this.parts
      const { name, maxWaiters, acquireTimeout } = settings
      if (this.waiters + waitingForSession() >= maxWaiters) return Effect.fail(tooManyWaiters(name, maxWaiters))
      wait.until ??= timers.now() + acquireTimeout
      const waiter = permits.enqueue(principal)
      const late = (): PoolExhausted => {
        const [calls, option] = permits.isAtLimit(principal)
          ? [`${permits.perPrincipal} of this principal's calls`, "perPrincipal.concurrency"]
          : [`${permits.capacity} calls`, limit]
        const message = `${name}: ${calls} were still in flight after ${acquireTimeout} ms. Raise ${option} or acquireTimeout.`
        return new PoolExhausted({ reason: "concurrency", message })
      }
      const granted = this.untilGranted(waiter, wait.until, late)
      return always(restore(Effect.andThen(granted, effect)), () => permits.leave(waiter))
    })
  }

  private untilGranted(waiter: Waiter, until: number, late: () => PoolExhausted): Effect.Effect<void, PoolExhausted> {
    const { timers, onChange } = this.parts
    return Effect.callback((resume) => {
      if (waiter.granted) return resume(Effect.void)
      const stop = (): void => {
        if (!waiter.wake) return
        waiter.wake = undefined
        timers.clear(timer)
        this.waiters--
        onChange()
      }
      const end = (): void => {
        stop()
        resume(waiter.granted ? Effect.void : Effect.fail(late()))
      }
      const timer = timers.after(until - timers.now(), end)
      waiter.wake = end
      this.waiters++
      onChange()
      return Effect.sync(stop)
    })
  }
}
