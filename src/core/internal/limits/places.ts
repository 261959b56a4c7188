import { Chain } from "./chain.ts"
import { type InLine, type Principal, Turns } from "./turns.ts"

/** A resource that takes up a place, from its admission until its close has finished. */
export interface Occupant extends InLine<Occupant> {
  /** It has been given a place, and may open. */
  readonly admit: () => void
  /** It is idle, and must begin to close so that another can have its place. */
  readonly evict: () => void
}

/** What a map needs of the places that it takes. */
export type Placement = Pick<
  Places,
  "hasRoom" | "bottleneck" | "enqueue" | "dequeue" | "mark" | "markStuck" | "release" | "balance"
>

/** Those of one principal's occupants whose close can make room under its `perPrincipal` limit. */
interface OwnOccupants {
  /** Least recently used first. */
  readonly evictable: Set<Occupant>
  readonly closing: Set<Occupant>
}

/**
 * Bounds how many resources exist, in one map or across several. Newcomers are admitted in turn by principal, and in
 * order of arrival within one. When every place is taken, the least recently used idle occupant is evicted for them.
 * For a principal that has `perPrincipal` places, one of its own is.
 *
 * The other methods only record a change. `balance` acts on it, once the caller's own state is consistent again.
 */
export class Places {
  readonly capacity: number
  /** The option that sets `capacity`, for messages. */
  readonly option: string
  private taken = 0
  private readonly queue: Turns<Occupant>
  /** Least recently used first. */
  private readonly evictable = new Chain<Occupant>()
  /** Closing, and expected to free their places soon. */
  private readonly closing = new Set<Occupant>()
  /** Only for principals that have a limit and a place. */
  private readonly byPrincipal = new Map<Principal, OwnOccupants>()
  /** Principals that may need one of their own occupants evicted. */
  private readonly crowded = new Set<Principal>()
  private isBalancing = false

  constructor(capacity: number, perPrincipal = Infinity, option = "capacity") {
    this.capacity = capacity
    this.option = option
    this.queue = new Turns(perPrincipal)
  }

  get perPrincipal(): number {
    return this.queue.limit
  }

  isAtLimit(principal: Principal): boolean {
    return this.queue.isAtLimit(principal)
  }

  /** Whether a newcomer would get a place without waiting for a busy occupant. */
  hasRoom(principal: Principal): boolean {
    const ownRoom = this.queue.roomOf(principal)
    if (ownRoom > 0) return this.capacity - this.taken + this.closing.size + this.evictable.size > this.queue.eligible
    const own = this.byPrincipal.get(principal)
    return own !== undefined && ownRoom + own.closing.size + own.evictable.size > 0
  }

  /**
   * The `Places` whose limit holds up a newcomer, or the occupant that is `waiting`. Error messages name that limit.
   */
  bottleneck(_principal: Principal, _waiting?: Occupant): Places {
    return this
  }

  enqueue(occupant: Occupant): void {
    this.queue.add(occupant)
    this.noteCrowding(occupant.principal)
  }

  dequeue(occupant: Occupant): void {
    this.queue.delete(occupant)
  }

  mark(occupant: Occupant, state: "busy" | "evictable" | "closing"): void {
    if (state === "evictable") this.evictable.add(occupant)
    else this.evictable.delete(occupant)
    if (state === "closing") this.closing.add(occupant)
    const own = this.byPrincipal.get(occupant.principal)
    if (!own) return
    own.evictable.delete(occupant)
    if (state !== "busy") own[state].add(occupant)
    this.noteCrowding(occupant.principal)
  }

  /** Stops counting on a close that hangs, so that another occupant is evicted instead. */
  markStuck(occupant: Occupant): void {
    this.closing.delete(occupant)
    this.byPrincipal.get(occupant.principal)?.closing.delete(occupant)
    this.noteCrowding(occupant.principal)
  }

  release(occupant: Occupant): void {
    const { principal } = occupant
    this.closing.delete(occupant)
    this.byPrincipal.get(principal)?.closing.delete(occupant)
    this.taken--
    this.queue.count(principal, -1)
    if (this.queue.heldBy(principal) === 0) this.byPrincipal.delete(principal)
  }

  /** Admits those that wait, and evicts as many idle occupants as the rest need. */
  balance(): void {
    if (this.isBalancing || (this.queue.eligible === 0 && this.crowded.size === 0)) return
    this.isBalancing = true
    while (true) {
      const next = this.taken < this.capacity ? this.queue.next() : undefined
      if (next) {
        this.admit(next)
        continue
      }
      const needsRoom = this.queue.eligible > this.closing.size
      const victim = this.victimOfCrowding() ?? (needsRoom ? this.evictable.oldest : undefined)
      if (!victim) break
      victim.evict()
    }
    this.isBalancing = false
  }

  private admit(occupant: Occupant): void {
    const { principal } = occupant
    if (this.queue.isLimited(principal) && !this.byPrincipal.has(principal)) {
      this.byPrincipal.set(principal, { evictable: new Set(), closing: new Set() })
    }
    this.taken++
    occupant.admit()
  }

  private noteCrowding(principal: Principal): void {
    if (this.queue.roomOf(principal) < 0) this.crowded.add(principal)
  }

  /** An idle occupant whose principal has more newcomers than its limit and its running closes make room for. */
  private victimOfCrowding(): Occupant | undefined {
    for (const principal of this.crowded) {
      const own = this.byPrincipal.get(principal)
      const [oldest] = own && this.queue.roomOf(principal) + own.closing.size < 0 ? own.evictable : []
      if (oldest) return oldest
      this.crowded.delete(principal)
    }
    return undefined
  }
}
