import { type InLine, type Principal, Turns } from "./turns.ts"

export interface Waiter extends InLine<Waiter> {
  granted: boolean
  wake: (() => void) | undefined
}

/**
 * Permits that are handed on in turn by principal, and in order of arrival within one. Effect's `Semaphore` takes 1.8
 * times the CPU with 512 callers.
 */
export class Permits {
  readonly capacity: number
  private taken = 0
  /** Made when it is first needed, since every session has permits and few have a queue. */
  private turns: Turns<Waiter> | undefined
  private isHandingOn = false

  constructor(capacity: number, perPrincipal = Infinity) {
    this.capacity = capacity
    this.turns = perPrincipal === Infinity ? undefined : new Turns(perPrincipal)
  }

  get perPrincipal(): number {
    return this.turns?.limit ?? Infinity
  }

  /** Whether the principal holds all the permits that one principal may. */
  isAtLimit(principal: Principal): boolean {
    return this.turns?.isAtLimit(principal) ?? false
  }

  /** How many more the principal may hold, once its waiters are served. */
  roomOf(principal: Principal): number {
    return this.turns?.roomOf(principal) ?? Infinity
  }

  /** Takes a permit if one is free, the principal may have it, and nobody waits for it. */
  tryTake(principal?: Principal): boolean {
    const { turns } = this
    if (this.taken >= this.capacity || (turns?.eligible ?? 0) > 0 || this.roomOf(principal) <= 0) return false
    this.taken++
    turns?.count(principal, 1)
    return true
  }

  enqueue(principal?: Principal): Waiter {
    const waiter = { principal, granted: false, wake: undefined, older: undefined, newer: undefined }
    this.turns ??= new Turns(Infinity)
    this.turns.add(waiter)
    return waiter
  }

  /** Gives back the waiter's permit, or ends its wait. */
  leave(waiter: Waiter): void {
    if (waiter.granted) this.release(waiter.principal)
    else this.turns?.delete(waiter)
  }

  release(principal?: Principal): void {
    this.taken--
    this.turns?.count(principal, -1)
    // A woken waiter may release at once. The running loop hands that permit on, so the stack stays flat.
    if (this.isHandingOn || !this.turns) return
    this.isHandingOn = true
    while (this.taken < this.capacity) {
      const waiter = this.turns.next()
      if (!waiter) break
      this.taken++
      waiter.granted = true
      waiter.wake?.()
    }
    this.isHandingOn = false
  }
}
