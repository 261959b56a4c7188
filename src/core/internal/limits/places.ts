import { Chain, type Link } from "./chain.ts"

/** A resource that takes up a place, from its admission until its close has finished. */
export interface Occupant extends Link<Occupant> {
  /** It has been given a place, and may open. */
  admit(): void
  /** It is idle, and must begin to close so that another can have its place. */
  evict(): void
}

/**
 * Bounds how many resources exist, in one map or across several. Newcomers are admitted in order of arrival, and when
 * every place is taken, the least recently used idle occupant is evicted for them.
 *
 * The other methods only record a change. `balance` acts on it, once the caller's own state is consistent again.
 */
export class Places {
  readonly capacity: number
  private taken = 0
  /** Waiting for a place, oldest first. */
  private readonly queue = new Set<Occupant>()
  /** Least recently used first. */
  private readonly evictable = new Chain<Occupant>()
  /** Closing, and expected to free their places soon. */
  private readonly closing = new Set<Occupant>()
  private isBalancing = false

  constructor(capacity: number) {
    this.capacity = capacity
  }

  /** Whether a newcomer would get a place without waiting for a busy occupant. */
  get hasRoom(): boolean {
    return this.capacity - this.taken + this.closing.size + this.evictable.size > this.queue.size
  }

  enqueue(occupant: Occupant): void {
    this.queue.add(occupant)
  }

  dequeue(occupant: Occupant): void {
    this.queue.delete(occupant)
  }

  mark(occupant: Occupant, state: "busy" | "evictable" | "closing"): void {
    if (state === "evictable") this.evictable.add(occupant)
    else this.evictable.delete(occupant)
    if (state === "closing") this.closing.add(occupant)
  }

  /** Stops counting on a close that hangs, so that another occupant is evicted instead. */
  markStuck(occupant: Occupant): void {
    this.closing.delete(occupant)
  }

  release(occupant: Occupant): void {
    this.closing.delete(occupant)
    this.taken--
  }

  /** Admits those that wait, and evicts as many idle occupants as the rest need. */
  balance(): void {
    if (this.isBalancing || this.queue.size === 0) return
    this.isBalancing = true
    while (this.queue.size > 0) {
      const [next] = this.queue
      const { oldest } = this.evictable
      if (next && this.taken < this.capacity) {
        this.queue.delete(next)
        this.taken++
        next.admit()
      } else if (oldest && this.queue.size > this.closing.size) oldest.evict()
      else break
    }
    this.isBalancing = false
  }
}
