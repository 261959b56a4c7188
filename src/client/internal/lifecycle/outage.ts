import { Deferred, Effect, Exit } from "effect"
import { backoff, jitter } from "../../../core/internal/backoff.ts"
import type { Principal } from "../../../core/internal/limits/turns.ts"
import type { Timers } from "../../../core/internal/timers.ts"
import { type SessionError, Unavailable } from "../../../transport/Failures.ts"
import type { Basics } from "../basics.ts"
import { Recent } from "../recent.ts"
import { isLasting } from "./lasting.ts"

/** The longest pause between two tries. */
const MAX_DELAY = 2000
/** For how many principals an outage remembers when they last probed. */
const PROBERS_REMEMBERED = 1000

type Opening<A, R> = Effect.Effect<A, SessionError, R>

interface Probe {
  readonly principal: Principal
  /** When its pause is over, and its open starts. */
  readonly startsAt: number
  /** Fails if the outage goes on. Otherwise its waiters try for themselves. */
  readonly outcome: Deferred.Deferred<void, Unavailable>
  /** Set if another principal's open has taken over its `startsAt` and its `outcome`. */
  isDisplaced: boolean
}

export const unavailability = (exit: Exit.Exit<unknown, SessionError>): Unavailable | undefined => {
  const error = Exit.findErrorOption(exit)
  return error._tag === "Some" && error.value._tag === "Unavailable" ? error.value : undefined
}

export const pauseAfter = (failures: number): Effect.Effect<number> => jitter(backoff(failures, MAX_DELAY), 0.75)

export const sleepUntil = (timers: Timers, time: number): Effect.Effect<void> =>
  Effect.suspend(() => (time > timers.now() ? timers.sleep(time - timers.now()) : Effect.void))

/**
 * A run of failed opens, of the whole endpoint or of one principal. One open at a time probes, after a pause, and
 * those that wait share its failure. If the cause is lasting, an open that comes during the pause fails at once.
 *
 * Principals take turns at probing. Otherwise one who keeps calling, and whom the server refuses, would make every
 * probe, and the outage would never end for the others.
 */
export class Outage {
  /** The latest failure, and its time. */
  last: { readonly error: Unavailable; readonly at: number }
  private readonly parts: Basics<"settings" | "timers">
  private failures = 1
  private probe: Probe | undefined
  private readonly probedAt = new Recent<number>(PROBERS_REMEMBERED)

  constructor(parts: Basics<"settings" | "timers">, error: Unavailable) {
    this.parts = parts
    this.last = { error, at: parts.timers.now() }
  }

  /** Opens that were in flight together count as one failure, so only a probe's lengthens the pause. */
  noteFailure(error: Unavailable, wasProbe: boolean): void {
    if (wasProbe) this.failures++
    this.last = { error, at: this.parts.timers.now() }
  }

  /** Runs `open` as the probe, or waits for the running probe and then runs `again`. */
  probeOrWait<A, R>(principal: Principal, open: Opening<A, R>, again: Opening<A, R>): Opening<A, R> {
    const { timers } = this.parts
    return Effect.uninterruptibleMask((restore) =>
      Effect.flatMap(pauseAfter(this.failures), (pause) => {
        const { probe: running, last } = this
        const now = timers.now()
        if (running && running.startsAt > now && this.lastProbeOf(principal) < this.lastProbeOf(running.principal)) {
          running.isDisplaced = true
          return this.runProbe({ ...running, principal, isDisplaced: false }, open, again, restore)
        }
        // A handshake may hang for one user alone, so another's takes over from a probe that is slow.
        const patience = running?.principal === principal ? Infinity : (running?.startsAt ?? 0) + MAX_DELAY - now
        if (running && patience >= 1) {
          return restore(Effect.andThen(Effect.timeoutOption(Deferred.await(running.outcome), patience), again))
        }
        const startsAt = Math.max(last.at + pause, now)
        if (startsAt > now && isLasting(last.error)) return Effect.fail(last.error)
        const probe: Probe = { principal, startsAt, outcome: Deferred.makeUnsafe(), isDisplaced: false }
        return this.runProbe(probe, open, again, restore)
      })
    )
  }

  private lastProbeOf(principal: Principal): number {
    return this.probedAt.get(principal ?? "") ?? -Infinity
  }

  /** Runs `open` after the probe's pause, or `again` if the probe was displaced meanwhile. */
  private runProbe<A, R>(
    probe: Probe,
    open: Opening<A, R>,
    again: Opening<A, R>,
    restore: (effect: Opening<A, R>) => Opening<A, R>
  ): Opening<A, R> {
    const { timers } = this.parts
    this.probe = probe
    const afterPause = Effect.flatMap(sleepUntil(timers, probe.startsAt), () => {
      if (probe.isDisplaced) return again
      this.probedAt.set(probe.principal ?? "", timers.now())
      return open
    })
    return Effect.onExit(restore(afterPause), (exit) => {
      if (probe.isDisplaced) return Effect.void
      if (this.probe === probe) this.probe = undefined
      const error = unavailability(exit)
      return Deferred.done(probe.outcome, error === this.last.error ? Exit.fail(this.impersonal(error)) : Exit.void)
    })
  }

  /** The probe's failure as the other waiters get it: without the server's words, which were meant for one user. */
  private impersonal(error: Unavailable): Unavailable {
    // Children share an outage only if they are started alike, or for the same principal.
    if (error.reason === "connect" || error.reason === "spawn" || error.exit) return error
    const { reason, status } = error
    const message = `${this.parts.settings.name}: the server is failing to open sessions${status ? ` (HTTP ${status})` : ""}. The call did not run; try again later.`
    return new Unavailable({ reason, message, status })
  }
}
