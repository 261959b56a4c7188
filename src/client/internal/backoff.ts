/**
 * Paces opens. While the endpoint is down one open at a time probes it, and all that wait share its fate. A failure
 * that may be one user's own (a 429, a child that exits, fresh sessions that die) slows only that key.
 */
import { Deferred, Effect, Exit, Random, Semaphore } from "effect"
import type { Timers } from "../../core/internal/timers.ts"
import { type SessionError, Unavailable } from "../../transport/Failures.ts"
import { Recent } from "./recent.ts"
import type { Settings } from "./settings.ts"
import type { Telemetry } from "./telemetry.ts"

const MAX_CONCURRENT_OPENS = 64
const FIRST_DELAY = 100
const MAX_DELAY = 2000
/** A streak of failures is forgotten after this long without another. */
const MEMORY = 60_000
/** This many deaths in a row are no restart. */
const NO_AFFINITY = 3

export const NO_AFFINITY_ADVICE =
  "new sessions keep dying before their first call succeeds. If the server has several replicas, route by Mcp-Session-Id or an affinity cookie, or share their sessions"

interface Streak {
  readonly failures: number
  readonly deaths: number
  readonly at: number
}

const pause = (failures: number): number => (failures < 1 ? 0 : Math.min(FIRST_DELAY * 2 ** (failures - 1), MAX_DELAY))

export class Backoff {
  private readonly settings: Settings
  private readonly timers: Timers
  private readonly telemetry: Telemetry
  private readonly opens = Semaphore.makeUnsafe(MAX_CONCURRENT_OPENS)
  private readonly keys: Recent<Streak>
  private outage: { readonly failures: number; readonly at: number } | undefined
  /** The failure of the running probe, or nothing if waiters should look again. */
  private probe: Deferred.Deferred<void, Unavailable> | undefined
  private lastFailedKey: string | undefined
  private deaths = 0

  constructor(settings: Settings, timers: Timers, telemetry: Telemetry) {
    this.settings = settings
    this.timers = timers
    this.telemetry = telemetry
    this.keys = new Recent(Math.min(settings.capacity * 2, 100_000))
  }

  guard<A, R>(key: string, open: Effect.Effect<A, SessionError, R>): Effect.Effect<A, SessionError, R> {
    const watched = Effect.onExit(open, (exit) => Effect.sync(() => this.note(key, exit)))
    return Effect.suspend(() => {
      const streak = this.streakOf(key)
      const own = streak ? this.until(streak.at, pause(streak.failures + streak.deaths - 1)) : Effect.void
      return Effect.andThen(own, this.inTurn(watched))
    })
  }

  /** A fresh session died before any call had succeeded on it. */
  died(key: string, forgotten: boolean): void {
    const { failures = 0, deaths = 0 } = this.streakOf(key) ?? {}
    this.keys.set(key, { failures, deaths: deaths + 1, at: this.timers.now() })
    // Without pooling no key comes twice, so the pool's own streak has to tell.
    const streak = this.settings.pooling ? deaths + 1 : ++this.deaths
    if (forgotten && streak >= NO_AFFINITY)
      this.telemetry.warn("affinity", `${this.settings.name}: ${NO_AFFINITY_ADVICE}.`)
  }

  proved(key: string): void {
    this.keys.delete(key)
    this.deaths = 0
  }

  keepsDying(key: string): boolean {
    return (this.streakOf(key)?.deaths ?? 0) >= NO_AFFINITY
  }

  private streakOf(key: string): Streak | undefined {
    const streak = this.keys.get(key)
    return streak && this.timers.now() - streak.at < MEMORY ? streak : undefined
  }

  private until(from: number, delay: number): Effect.Effect<void> {
    return Effect.flatMap(Random.nextBetween(0.75, 1), (share) => {
      const left = from + Math.round(delay * share) - this.timers.now()
      return left > 0 ? this.timers.sleep(left) : Effect.void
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
      return Effect.onExit(restore(Effect.andThen(this.until(outage.at, pause(outage.failures)), open)), (exit) => {
        this.probe = undefined
        const error = unavailability(exit)
        const shared = error && this.outage ? Exit.fail(this.impersonal(error)) : Exit.void
        return Deferred.done(probe, shared)
      })
    })
  }

  /** What a server said to one user is not for the others to hear. */
  private impersonal(error: Unavailable): Unavailable {
    if (error.reason === "connect") return error
    const { reason, status } = error
    const message = `${this.settings.name}: the server is failing to open sessions${status ? ` (HTTP ${status})` : ""}. The call did not run; try again later.`
    return new Unavailable({ reason, message, status })
  }

  private note(key: string, exit: Exit.Exit<unknown, SessionError>): void {
    const error = unavailability(exit)
    if (!error) {
      if (Exit.hasInterrupts(exit)) return
      // Any answer, a 401 too, shows that the endpoint is up.
      this.outage = undefined
      this.lastFailedKey = undefined
      return
    }
    const at = this.timers.now()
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
    this.telemetry.warn("unavailable", `${error.message} Opens back off until it answers.`)
  }
}

const unavailability = (exit: Exit.Exit<unknown, SessionError>): Unavailable | undefined => {
  const error = Exit.findErrorOption(exit)
  return error._tag === "Some" && error.value._tag === "Unavailable" ? error.value : undefined
}
