import type { HostedSession } from "./hostedSession.ts"

/** Keeps each principal to `limit` sessions. Stateless requests and callers without a principal are not counted. */
export class Quota {
  private readonly limit: number
  /** Each principal's sessions, least recently used first. One that is still `"new"` has yet to reach its caller. */
  private readonly byPrincipal = new Map<string | undefined, Map<HostedSession, "new" | "used">>()

  constructor(limit: number) {
    this.limit = limit
  }

  /** Makes room, if it must, by closing a session of the same principal that has nothing to lose. */
  admit(session: HostedSession): boolean {
    const { principal, owner } = session
    if (this.limit === Infinity || principal === undefined || owner.record.kind === "request") return true
    const owned = this.byPrincipal.get(principal) ?? new Map<HostedSession, "new" | "used">()
    if (owned.size >= this.limit) {
      const [victim] =
        [...owned].find(([other, age]) => age === "used" && other.isIdle && other.owner.isEvictable) ?? []
      if (!victim) return false
      victim.close("capacity")
    }
    this.byPrincipal.set(principal, owned.set(session, "new"))
    return true
  }

  touch(session: HostedSession): void {
    const owned = this.byPrincipal.get(session.principal)
    if (owned?.delete(session)) owned.set(session, "used")
  }

  remove(session: HostedSession): void {
    const owned = this.byPrincipal.get(session.principal)
    if (owned?.delete(session) && owned.size === 0) this.byPrincipal.delete(session.principal)
  }
}
