import { Chain, type Link } from "./chain.ts"

/** Callers without a principal take their turns as one, and no limit for a principal applies to them. */
export type Principal = string | undefined

export interface InLine<T> extends Link<T> {
  readonly principal: Principal
}

/** One principal's part. It exists only while the principal waits, or holds something that counts against its limit. */
interface Share<T extends Link<T>> extends Link<Share<T>> {
  readonly principal: Principal
  readonly waiters: Chain<T>
  held: number
  /** How many of `waiters` the principal's limit would let in. */
  eligible: number
}

/**
 * A queue that serves principals in turn, and each one's waiters in order. A principal that holds `limit` is passed
 * over until it gives something back. No operation depends on the number of principals or waiters.
 */
export class Turns<T extends InLine<T>> {
  readonly limit: number
  /** How many waiters their principals' limits would let in. */
  eligible = 0
  private readonly shares = new Map<Principal, Share<T>>()
  /** Exactly the shares with an eligible waiter. The oldest has the next turn. */
  private readonly rotation = new Chain<Share<T>>()

  constructor(limit: number) {
    this.limit = limit
  }

  isLimited(principal: Principal): boolean {
    return this.limit !== Infinity && principal !== undefined
  }

  /** How many more the principal may hold, once its waiters are served. It is negative if some wait for its own limit. */
  roomOf(principal: Principal): number {
    if (!this.isLimited(principal)) return Infinity
    const share = this.shares.get(principal)
    return this.limit - (share ? share.held + share.waiters.size : 0)
  }

  /** Counted only for a principal that has a limit. */
  heldBy(principal: Principal): number {
    return this.shares.get(principal)?.held ?? 0
  }

  isAtLimit(principal: Principal): boolean {
    return this.heldBy(principal) >= this.limit
  }

  add(waiter: T): void {
    const share = this.shareOf(waiter.principal)
    share.waiters.add(waiter)
    this.update(share)
  }

  delete(waiter: T): void {
    const share = this.shares.get(waiter.principal)
    if (!share) return
    share.waiters.delete(waiter)
    this.update(share)
  }

  /** Takes out the waiter whose turn it is, and counts it as held by its principal. */
  next(): T | undefined {
    const share = this.rotation.oldest
    const waiter = share?.waiters.oldest
    if (!share || !waiter) return undefined
    share.waiters.delete(waiter)
    if (this.isLimited(share.principal)) share.held++
    this.rotation.add(share)
    this.update(share)
    return waiter
  }

  /** Records that the principal took one without waiting, or gave one back. */
  count(principal: Principal, change: 1 | -1): void {
    if (!this.isLimited(principal)) return
    const share = this.shareOf(principal)
    share.held += change
    this.update(share)
  }

  private shareOf(principal: Principal): Share<T> {
    const known = this.shares.get(principal)
    if (known) return known
    const share = { principal, waiters: new Chain<T>(), held: 0, eligible: 0, older: undefined, newer: undefined }
    this.shares.set(principal, share)
    return share
  }

  private update(share: Share<T>): void {
    const { principal, waiters, held } = share
    const eligible = this.isLimited(principal) ? Math.min(waiters.size, this.limit - held) : waiters.size
    if (eligible === 0) this.rotation.delete(share)
    else if (share.eligible === 0) this.rotation.add(share)
    this.eligible += eligible - share.eligible
    share.eligible = eligible
    if (held === 0 && waiters.size === 0) this.shares.delete(principal)
  }
}
