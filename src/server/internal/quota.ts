import type { Resident } from "./resident.ts"

/** Keeps each principal to `limit` residents. Stateless requests and callers without a principal are not counted. */
export class Quota {
  private readonly limit: number
  /** Least recently used first. */
  private readonly owned = new Map<string, Set<Resident>>()

  constructor(limit: number) {
    this.limit = limit
  }

  /** Makes room, if it must, by closing one of the same principal's that has nothing to lose. */
  admit(resident: Resident): boolean {
    const { principal, kind } = resident.tenant
    if (this.limit === Infinity || principal === undefined || kind === "request") return true
    const owned = this.owned.get(principal) ?? new Set()
    if (owned.size >= this.limit) {
      const spare = [...owned].find(({ calls, isNew, tenant }) => calls === 0 && !isNew && tenant.isSpare)
      if (!spare) return false
      spare.close("capacity")
    }
    this.owned.set(principal, owned.add(resident))
    return true
  }

  touch(resident: Resident): void {
    const owned = this.ownedBy(resident)
    if (owned?.delete(resident)) owned.add(resident)
  }

  leave(resident: Resident): void {
    const owned = this.ownedBy(resident)
    if (owned?.delete(resident) && owned.size === 0) this.owned.delete(resident.tenant.principal ?? "")
  }

  private ownedBy({ tenant }: Resident): Set<Resident> | undefined {
    return tenant.principal === undefined ? undefined : this.owned.get(tenant.principal)
  }
}
