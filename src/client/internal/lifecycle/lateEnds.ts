/**
 * Ends stored sessions that have reached `maxLifetime`, once no other process can still be calling them. Every process
 * stops lending such a session at that age, and a call that began before then ends within `totalTimeout`. A session
 * that is still waiting at shutdown is left to the server's own expiry.
 */
import { Effect, Semaphore } from "effect"
import type { Timer } from "../../../core/internal/timers.ts"
import type { ResolvedIdentity } from "../auth/identity.ts"
import type { Basics } from "../basics.ts"
import type { Retention } from "../retention/retention.ts"
import { recordIdOf, recordPrefixOf, type SavedSession } from "../retention/savedSession.ts"

/** Sessions beyond this many are left to the server's own expiry. */
const MAX_WAITING = 10_000
const MAX_CONCURRENT_ENDS = 64

type End = (caller: ResolvedIdentity, session: SavedSession) => Effect.Effect<void>

interface Waiting {
  /** The id that its record had. */
  readonly id: string
  readonly caller: ResolvedIdentity
  readonly session: SavedSession
  readonly timer: Timer
}

export class LateEnds {
  private readonly parts: Basics<"settings" | "supervisor" | "timers">
  private readonly retention: Retention
  private readonly end: End
  private readonly ends = Semaphore.makeUnsafe(MAX_CONCURRENT_ENDS)
  /** By the `recordPrefixOf` of their principal. */
  private readonly waiting = new Map<string, Set<Waiting>>()
  private size = 0

  constructor(parts: Basics<"settings" | "supervisor" | "timers">, retention: Retention, end: End) {
    this.parts = parts
    this.retention = retention
    this.end = end
  }

  /** Takes over the ending of a session whose record is gone. Gives false if no other pool can be calling it. */
  postpone(caller: ResolvedIdentity, session: SavedSession): boolean {
    const { settings, supervisor, timers } = this.parts
    const { maxLifetime = 0, totalTimeout } = settings
    const left = session.openedAt + maxLifetime + totalTimeout - supervisor.clock.currentTimeMillisUnsafe()
    if (left <= 0 || !this.retention.mayBeShared(session)) return false
    if (this.size >= MAX_WAITING) return true
    const { principal } = caller.identity
    const timer = timers.after(left, () => supervisor.fork("lifetime", this.take(entry)))
    const entry: Waiting = { id: recordIdOf(principal, caller.key), caller, session, timer }
    const group = recordPrefixOf(principal)
    this.waiting.set(group, (this.waiting.get(group) ?? new Set<Waiting>()).add(entry))
    this.size++
    return true
  }

  /** At logout: ends at once those whose ids start with `prefix`, which is empty, a `recordPrefixOf` or a whole id. */
  endNow(prefix: string): Effect.Effect<void> {
    return Effect.suspend(() => {
      const group = prefix.slice(0, prefix.indexOf(".") + 1)
      const groups = prefix === "" ? [...this.waiting.values()] : [this.waiting.get(group) ?? []]
      const chosen = groups.flatMap((entries) => [...entries]).filter(({ id }) => id.startsWith(prefix))
      const ends = chosen.map((entry) => this.take(entry))
      return Effect.all(ends, { concurrency: MAX_CONCURRENT_ENDS, discard: true })
    })
  }

  /** Stops the entry's wait, and gives the effect that ends its session. */
  private take(entry: Waiting): Effect.Effect<void> {
    const group = recordPrefixOf(entry.caller.identity.principal)
    const entries = this.waiting.get(group)
    entries?.delete(entry)
    if (entries?.size === 0) this.waiting.delete(group)
    this.size--
    this.parts.timers.clear(entry.timer)
    return this.ends.withPermit(this.end(entry.caller, entry.session))
  }
}
