import { DeadlineHeap, type Entry } from "../../../core/internal/deadlineHeap.ts"

/** Something that is kept until its `deadline`, unless room is needed sooner. */
export interface Kept extends Entry {
  readonly principal: string | undefined
  /** What it is charged. Only the budget writes it. */
  bytes: number
}

/** `deadline` is its bytes, negated, so that a heap gives the largest account first. */
interface Account<A extends Kept> extends Entry {
  readonly principal: string | undefined
  readonly items: DeadlineHeap<A>
  deadline: number
}

const ACCOUNT_BYTES = 256

const always = (): boolean => true

/**
 * Keeps the bytes of its items within a limit. Room is taken from the principal who has the most, earliest deadline first,
 * and a named principal may have half. Every item that has bytes is in one account, and no account is empty.
 */
export class Budget<A extends Kept> {
  bytes = 0
  private readonly limit: () => number
  private readonly onDropped: (item: A, hasExpired: boolean) => void
  private readonly accounts = new Map<string | undefined, Account<A>>()
  private readonly bySize = new DeadlineHeap<Account<A>>()

  constructor(limit: () => number, onDropped: (item: A, hasExpired: boolean) => void) {
    this.limit = limit
    this.onDropped = onDropped
  }

  /** Drops items until `principal` can be charged `bytes` more. Gives false if that takes one that must stay. */
  makeRoom(principal: string | undefined, bytes: number, mayDrop: (item: A) => boolean = always): boolean {
    const limit = this.limit()
    const share = principal === undefined ? limit : limit / 2
    if (bytes + ACCOUNT_BYTES > share) return false
    while (true) {
      const own = this.accounts.get(principal)
      const isOverShare = own !== undefined && bytes - own.deadline > share
      if (!isOverShare && this.bytes + bytes + (own ? 0 : ACCOUNT_BYTES) <= limit) return true
      const ofLargest = isOverShare ? undefined : this.bySize.earliest?.items.earliest
      const item = ofLargest && mayDrop(ofLargest) ? ofLargest : own?.items.earliest
      if (!item || !mayDrop(item)) return false
      this.drop(item, false)
    }
  }

  /** Drops items until the rest fit a limit that has gone down. */
  trim(): void {
    while (this.bytes > this.limit() && this.bySize.earliest) this.drop(this.bySize.earliest.items.earliest as A, false)
  }

  charge(item: A, bytes: number): void {
    const account = this.accounts.get(item.principal) ?? this.open(item.principal)
    if (item.bytes === 0) account.items.place(item)
    item.bytes += bytes
    this.add(account, bytes)
  }

  /** Call it when an item's deadline has changed. */
  reschedule(item: A): void {
    if (item.bytes > 0) this.accounts.get(item.principal)?.items.place(item)
  }

  /** Takes the item out, and tells nobody. */
  release(item: A): void {
    const account = this.accounts.get(item.principal)
    if (!account || item.bytes === 0) return
    account.items.remove(item)
    this.add(account, -item.bytes)
    item.bytes = 0
    if (account.items.earliest) return
    this.accounts.delete(account.principal)
    this.bySize.remove(account)
    this.bytes -= ACCOUNT_BYTES
  }

  drop(item: A, hasExpired: boolean): void {
    this.release(item)
    this.onDropped(item, hasExpired)
  }

  dropExpired(now: number): void {
    for (const { items } of this.accounts.values()) {
      while (items.earliest && items.earliest.deadline <= now) this.drop(items.earliest, true)
    }
  }

  private open(principal: string | undefined): Account<A> {
    const account = { principal, items: new DeadlineHeap<A>(), deadline: 0, position: -1, arrival: 0 }
    this.accounts.set(principal, account)
    this.add(account, ACCOUNT_BYTES)
    return account
  }

  private add(account: Account<A>, bytes: number): void {
    this.bytes += bytes
    account.deadline -= bytes
    this.bySize.place(account)
  }
}
