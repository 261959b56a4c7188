/**
 * Paces opens. While the endpoint is down one open at a time probes it, and all that wait share its fate. A failure
 * that may be one user's own (a 429, a child that exits, fresh sessions that die) slows only that key.
 */
import { Deferred, Effect, Exit, Semaphore } from "effect"
import { backoff, jitter } from "../../../core/internal/backoff.ts"
import { type SessionError, Unavailable } from "../../../transport/Failures.ts"
import type { Basics } from "../basics.ts"
import { Recent } from "../recent.ts"

const MAX_CONCURRENT_OPENS = 64
const MAX_DELAY = 2000
/** A streak of failures is forgotten after this long without another. */
const MEMORY = 60_000
/** After this many fresh sessions are lost in a row, blame missing affinity rather than a restart. */
const NO_AFFINITY = 3

export const NO_AFFINITY_ADVICE =
  "new sessions keep dying before their first call succeeds. If the server has several replicas, route by Mcp-Session-Id or an affinity cookie, or share their sessions"

interface Streak {
  /** Opens that failed. */
  readonly failures: number
  /** Sessions that were lost before their first result. */
  readonly deaths: number
  readonly at: number
}

export class OpenPacing {
  private readonly parts: Basics<"settings" | "timers" | "warn">
  private readonly opens = Semaphore.makeUnsafe(MAX_CONCURRENT_OPENS)
  private readonly keys: Recent<Streak>
  private outage: { readonly failures: number; readonly at: number } | undefined
  /** Set while one open probes the endpoint. It fails if the endpoint is still down, and otherwise its waiters try for themselves. */
  private probe: Deferred.Deferred<void, Unavailable> | undefined
  private lastFailedKey: string | undefined
  private deaths = 0

  constructor(parts: Basics<"settings" | "timers" | "warn">) {
    this.parts = parts
    this.keys = new Recent(Math.min(parts.settings.capacity * 2, 100_000))
  }

  pace<A, R>(key: string, open: Effect.Effect<A, SessionError, R>): Effect.Effect<A, SessionError, R> {
    const watched = Effect.onExit(open, (exit) => Effect.sync(() => this.noteOpen(key, exit)))
    return Effect.suspend(() => {
      const streak = this.streakOf(key)
      const own = streak ? this.pauseFrom(streak.at, streak.failures + streak.deaths - 1) : Effect.void
      return Effect.andThen(own, this.inTurn(watched))
    })
  }

  /** A fresh session died before any call had succeeded on it. */
  noteEarlyLoss(key: string, forgotten: boolean): void {
    const { failures = 0, deaths = 0 } = this.streakOf(key) ?? {}
    this.keys.set(key, { failures, deaths: deaths + 1, at: this.parts.timers.now() })
    // Without pooling, the losses of the whole pool are counted together.
    const streak = this.parts.settings.pooling ? deaths + 1 : ++this.deaths
    if (forgotten && streak >= NO_AFFINITY)
      this.parts.warn("affinity", `${this.parts.settings.name}: ${NO_AFFINITY_ADVICE}.`)
  }

  /** A call has got a result on a session with this key. */
  noteSuccess(key: string): void {
    this.keys.delete(key)
    this.deaths = 0
  }

  keepsDying(key: string): boolean {
    return (this.streakOf(key)?.deaths ?? 0) >= NO_AFFINITY
  }

  private streakOf(key: string): Streak | undefined {
    const streak = this.keys.get(key)
    return streak && this.parts.timers.now() - streak.at < MEMORY ? streak : undefined
  }

  private pauseFrom(start: number, failures: number): Effect.Effect<void> {
    return Effect.flatMap(jitter(backoff(failures, MAX_DELAY), 0.75), (delay) => {
      const left = start + delay - this.parts.timers.now()
      return left > 0 ? this.parts.timers.sleep(left) : Effect.void
    })
  }

  private inTurn<A, R>(open: Effect.Effect<A, SessionError, R>): Effect.Effect<A, SessionError, R> {
    return Effect.uninterruptibleMask((restore) => {
      const again = Effect.suspend(() => this.inTurn(open))
      const { outage } = this
      if (!outage) {
        // The endpoint may go down while this waits for its permit.
        const attempt = Effect.suspend(() => (this.outage ? Effect.succeedNone : Effect.asSome(open)))
        return restore(
          Effect.flatMap(this.opens.withPermit(attempt), (done) =>
            done._tag === "Some" ? Effect.succeed(done.value) : again
          )
        )
      }
      if (this.probe) return restore(Effect.andThen(Deferred.await(this.probe), again))
      const probe = Deferred.makeUnsafe<void, Unavailable>()
      this.probe = probe
      return Effect.onExit(restore(Effect.andThen(this.pauseFrom(outage.at, outage.failures), open)), (exit) => {
        this.probe = undefined
        const error = unavailability(exit)
        const shared = error && this.outage ? Exit.fail(this.impersonal(error)) : Exit.void
        return Deferred.done(probe, shared)
      })
    })
  }

  /** The probe's failure as the other waiters get it: without the server's words, which were meant for one user. */
  private impersonal(error: Unavailable): Unavailable {
    if (error.reason === "connect") return error
    const { reason, status } = error
    const message = `${this.parts.settings.name}: the server is failing to open sessions${status ? ` (HTTP ${status})` : ""}. The call did not run; try again later.`
    return new Unavailable({ reason, message, status })
  }

  private noteOpen(key: string, exit: Exit.Exit<unknown, SessionError>): void {
    const error = unavailability(exit)
    if (!error) {
      if (Exit.hasInterrupts(exit)) return
      // Any answer, a 401 too, shows that the endpoint is up.
      this.outage = undefined
      this.lastFailedKey = undefined
      return
    }
    const at = this.parts.timers.now()
    const own = error.reason === "rate-limited" || error.reason === "spawn" || error.exit !== undefined
    const another = this.lastFailedKey !== undefined && this.lastFailedKey !== key
    if (error.reason === "connect" || (!own && (another || this.outage))) {
      // Opens that were in flight together count as one failure.
      this.outage = {
        failures: this.probe || !this.outage ? (this.outage?.failures ?? 0) + 1 : this.outage.failures,
        at
      }
    }
    if (error.reason === "rate-limited") this.outage = undefined
    if (error.reason !== "connect") {
      const { failures = 0, deaths = 0 } = this.streakOf(key) ?? {}
      this.keys.set(key, { failures: failures + 1, deaths, at })
    }
    if (!own) this.lastFailedKey = key
    this.parts.warn("unavailable", `${error.message} Opens back off until it answers.`)
  }
}

const unavailability = (exit: Exit.Exit<unknown, SessionError>): Unavailable | undefined => {
  const error = Exit.findErrorOption(exit)
  return error._tag === "Some" && error.value._tag === "Unavailable" ? error.value : undefined
}
