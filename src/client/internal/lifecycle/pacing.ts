/**
 * Paces opens. A failure slows those who would meet it too: everybody if the endpoint is down, one principal if the
 * cause may be theirs, and one key after a 429 or fresh sessions that die.
 */
import { Effect, Exit } from "effect"
import type { OpenPermits } from "../../../core/internal/limits/openPermits.ts"
import type { SessionError, Unavailable } from "../../../transport/Failures.ts"
import { asOutage } from "../../../transport/internal/wording.ts"
import { ownerOf, type ResolvedIdentity } from "../auth/identity.ts"
import type { Basics } from "../basics.ts"
import { Recent } from "../recent.ts"
import { markRepeatedExit } from "./lasting.ts"
import { Outage, pauseAfter, sleepUntil, unavailability } from "./outage.ts"

/** A streak of failures is forgotten after this long without another. */
const MEMORY = 60_000
/** After this many fresh sessions are lost in a row, blame missing affinity rather than a restart. */
const NO_AFFINITY = 3
/** Stands for the owner of an outage of the whole endpoint. */
const EVERYBODY = ""

export const NO_AFFINITY_ADVICE =
  "new sessions keep dying before their first call succeeds. If the server has several replicas, route by Mcp-Session-Id or an affinity cookie, or share their sessions"

interface Streak {
  /** Opens that failed. */
  readonly failures: number
  /** Sessions that were lost before their first result. */
  readonly deaths: number
  readonly at: number
}

interface PacingParts extends Basics<"settings" | "timers" | "warn"> {
  readonly opens: OpenPermits
}

type Opening<A, R> = Effect.Effect<A, SessionError, R>

export class OpenPacing {
  private readonly parts: PacingParts
  private readonly keys: Recent<Streak>
  /** By `ownerOf`, or `EVERYBODY`. */
  private readonly outages: Recent<Outage>
  /** The latest open to fail for a cause that may or may not be the endpoint's, unless one has succeeded since. */
  private lastFailed: { readonly key: string; readonly owner: string } | undefined
  private deaths = 0

  constructor(parts: PacingParts) {
    const remembered = Math.min(parts.settings.capacity * 2, 100_000)
    this.parts = parts
    this.keys = new Recent(remembered)
    this.outages = new Recent(remembered)
  }

  pace<A, R>(caller: ResolvedIdentity, open: Opening<A, R>): Opening<A, R> {
    return Effect.suspend(() => {
      const streak = this.streakOf(caller.key)
      if (!streak) return this.inTurn(caller, open)
      return pauseAfter(streak.failures + streak.deaths - 1).pipe(
        Effect.flatMap((pause) => sleepUntil(this.parts.timers, streak.at + pause)),
        Effect.andThen(this.inTurn(caller, open))
      )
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

  private inTurn<A, R>(caller: ResolvedIdentity, open: Opening<A, R>): Opening<A, R> {
    const { opens } = this.parts
    const { principal } = caller.identity
    const owner = ownerOf(caller)
    const currentOutage = (): Outage | undefined => this.outages.get(EVERYBODY) ?? this.outages.get(owner)
    const watched = (isProbe: boolean): Opening<A, R> =>
      Effect.onExit(open, (exit) => Effect.sync(() => this.noteOpen(caller.key, owner, exit, isProbe)))
    // An outage may begin while this waits for its permit.
    const unlessDown = Effect.suspend(() => (currentOutage() ? Effect.succeedNone : Effect.asSome(watched(false))))
    const attempt: Opening<A, R> = Effect.suspend(() => {
      const outage = currentOutage()
      if (outage) return outage.probeOrWait(principal, opens.withPermit(principal, watched(true)), attempt)
      return Effect.flatMap(opens.withPermit(principal, unlessDown), (done) =>
        done._tag === "Some" ? Effect.succeed(done.value) : attempt
      )
    })
    return attempt
  }

  private noteOpen(key: string, owner: string, exit: Exit.Exit<unknown, SessionError>, wasProbe: boolean): void {
    const error = unavailability(exit)
    if (!error && Exit.hasInterrupts(exit)) return
    if (!error || error.reason === "rate-limited") {
      // Any answer, a 401 too, shows that the endpoint is up.
      this.outages.delete(EVERYBODY)
      this.outages.delete(owner)
      this.lastFailed = undefined
    }
    if (!error) return
    if (error.reason === "connect") this.noteOutage(EVERYBODY, error, wasProbe)
    else if (error.reason === "spawn" || error.exit)
      this.noteOutage(this.parts.settings.env ? owner : EVERYBODY, error, wasProbe)
    else this.noteRefusal(key, owner, error, wasProbe)
    this.parts.warn("unavailable", asOutage(error))
  }

  /**
   * An open was refused or unanswered. Two in a row are an outage: of one owner if both keys are its own, and else of
   * everybody.
   */
  private noteRefusal(key: string, owner: string, error: Unavailable, wasProbe: boolean): void {
    const { failures = 0, deaths = 0 } = this.streakOf(key) ?? {}
    this.keys.set(key, { failures: failures + 1, deaths, at: this.parts.timers.now() })
    if (error.reason === "rate-limited") return
    const previous = this.lastFailed ?? { key, owner }
    this.lastFailed = { key, owner }
    if (previous.owner !== owner || this.outages.get(EVERYBODY)) this.noteOutage(EVERYBODY, error, wasProbe)
    else if (previous.key !== key || this.outages.get(owner)) this.noteOutage(owner, error, wasProbe)
  }

  private noteOutage(owner: string, error: Unavailable, wasProbe: boolean): void {
    const outage = this.outages.get(owner)
    if (!outage) return void this.outages.set(owner, new Outage(this.parts, error))
    const followsExit = outage.last.error.exit !== undefined && this.parts.timers.now() - outage.last.at < MEMORY
    if (error.exit && wasProbe && followsExit) markRepeatedExit(error)
    outage.noteFailure(error, wasProbe)
  }
}
