import { Effect } from "effect"
import { PoolExhausted } from "../../core/Errors.ts"
import type { Timers } from "../../core/internal/timers.ts"
import type { Settings } from "./settings.ts"

interface Waiter {
  granted: boolean
  wake: (() => void) | undefined
}

/** Permits that are handed on in order of arrival. `Semaphore` lets a newcomer overtake a waiter that it has woken. */
export class Gate {
  private free: number
  private waiters: Set<Waiter> | undefined
  private handing = false

  constructor(permits: number) {
    this.free = permits
  }

  get isOpen(): boolean {
    return this.free > 0 && !this.waiters?.size
  }

  take(): void {
    this.free--
  }

  enqueue(): Waiter {
    const waiter = { granted: false, wake: undefined }
    this.waiters ??= new Set()
    this.waiters.add(waiter)
    return waiter
  }

  leave(waiter: Waiter): void {
    if (waiter.granted) this.release()
    else this.waiters?.delete(waiter)
  }

  release(): void {
    this.free++
    // A woken waiter may release at once. The loop below serves that, so the stack stays flat.
    if (this.handing || !this.waiters) return
    this.handing = true
    for (const waiter of this.waiters) {
      if (this.free === 0) break
      this.waiters.delete(waiter)
      this.free--
      waiter.granted = true
      waiter.wake?.()
    }
    this.handing = false
  }
}

/** Bounds the calls in flight, on each session and in all. */
export class Permits {
  waiting = 0
  private readonly settings: Settings
  private readonly timers: Timers
  private readonly all: Gate
  private readonly othersWaiting: () => number
  private readonly onChange: () => void

  constructor(settings: Settings, timers: Timers, othersWaiting: () => number, onChange: () => void) {
    this.settings = settings
    this.timers = timers
    this.all = new Gate(settings.maxConcurrency)
    this.othersWaiting = othersWaiting
    this.onChange = onChange
  }

  /** The session's permit comes first, so that a queue for one session holds none of the pool's. */
  use<A, E>(session: Gate, effect: Effect.Effect<A, E>): Effect.Effect<A, E | PoolExhausted> {
    const wait = { until: undefined }
    return this.through(
      session,
      "maxConcurrencyPerSession",
      wait,
      this.through(this.all, "maxConcurrency", wait, effect)
    )
  }

  private through<A, E>(
    gate: Gate,
    limit: "maxConcurrency" | "maxConcurrencyPerSession",
    wait: { until: number | undefined },
    effect: Effect.Effect<A, E>
  ): Effect.Effect<A, E | PoolExhausted> {
    return Effect.uninterruptibleMask((restore): Effect.Effect<A, E | PoolExhausted> => {
      if (gate.isOpen) {
        gate.take()
        return Effect.onExit(restore(effect), () => Effect.sync(() => gate.release()))
      }
      const { name, maxWaiters, acquireTimeout } = this.settings
      if (this.waiting + this.othersWaiting() >= maxWaiters) {
        const message = `${name}: ${maxWaiters} callers are waiting already. Shed load, or raise maxWaiters.`
        return Effect.fail(new PoolExhausted({ reason: "waiters", message }))
      }
      wait.until ??= this.timers.now() + acquireTimeout
      const waiter = gate.enqueue()
      const late = (): PoolExhausted => {
        const message = `${name}: ${this.settings[limit]} calls were still in flight after ${acquireTimeout} ms. Raise ${limit} or acquireTimeout.`
        return new PoolExhausted({ reason: "concurrency", message })
      }
      return Effect.onExit(restore(Effect.andThen(this.turn(waiter, wait.until, late), effect)), () =>
        Effect.sync(() => gate.leave(waiter))
      )
    })
  }

  private turn(waiter: Waiter, until: number, late: () => PoolExhausted): Effect.Effect<void, PoolExhausted> {
    return Effect.callback((resume) => {
      if (waiter.granted) return resume(Effect.void)
      const stop = (): void => {
        if (!waiter.wake) return
        waiter.wake = undefined
        this.timers.clear(timer)
        this.waiting--
        this.onChange()
      }
      const end = (): void => {
        stop()
        resume(waiter.granted ? Effect.void : Effect.fail(late()))
      }
      const timer = this.timers.after(until - this.timers.now(), end)
      waiter.wake = end
      this.waiting++
      this.onChange()
      return Effect.sync(stop)
    })
  }
}
