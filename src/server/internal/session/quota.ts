import type { HostedSession } from "./hostedSession.ts"

/** Keeps each principal to `limit` sessions. Stateless requests and callers without a principal are not counted. */
export class Quota {
  private readonly limit: number
  /** Each principal's sessions, least recently used first. */
  private readonly byPrincipal = new Map<string | undefined, Set<HostedSession>>()

  constructor(limit: number) {
    this.limit = limit
  }

  /** Makes room, if it must, by closing a session of the same principal that has nothing to lose. */
  admit(session: HostedSession): boolean {
    const { principal, owner } = session
    if (this.limit === Infinity || principal === undefined || owner.record.policy.kind === "request") return true
    const owned = this.byPrincipal.get(principal) ?? new Set()
    if (owned.size >= this.limit) [...owned].find((other) => other.isIdle && other.owner.isEvictable)?.close("capacity")
    if (owned.size >= this.limit) return false
    this.byPrincipal.set(principal, owned.add(session))
    return true
  }

  touch(session: HostedSession): void {
    const owned = this.byPrincipal.get(session.principal)
    if (owned?.delete(session)) owned.add(session)
  }

  remove(session: HostedSession): void {
    const owned = this.byPrincipal.get(session.principal)
    if (owned?.delete(session) && owned.size === 0) this.byPrincipal.delete(session.principal)
  }
}
