import type { Occupant, Placement, Places } from "./places.ts"
import type { Principal } from "./turns.ts"

/** What stands for one occupant on each level. An occupant can be in one queue only, so each level gets its own. */
interface StandIns {
  readonly inner: Occupant
  readonly outer: Occupant
  hasInnerPlace: boolean
}

/**
 * A bound within a bound, such as child processes among all sessions. An occupant takes a place of `inner`, and then
 * one of `outer`. So those who wait for `inner` take nothing from the others who share `outer`.
 */
export class NestedPlaces implements Placement {
  private readonly inner: Places
  private readonly outer: Placement
  private readonly standIns = new Map<Occupant, StandIns>()

  constructor(inner: Places, outer: Placement) {
    this.inner = inner
    this.outer = outer
  }

  hasRoom(principal: Principal): boolean {
    return this.inner.hasRoom(principal) && this.outer.hasRoom(principal)
  }

  bottleneck(principal: Principal, waiting?: Occupant): Places {
    const standIns = waiting && this.standIns.get(waiting)
    const isPastInner = standIns ? standIns.hasInnerPlace : this.inner.hasRoom(principal)
    return isPastInner ? this.outer.bottleneck(principal, standIns?.outer) : this.inner
  }

  enqueue(occupant: Occupant): void {
    const { principal, admit, evict } = occupant
    const standIn = (admit: () => void): Occupant => ({ principal, admit, evict, older: undefined, newer: undefined })
    const enterOuter = (): void => {
      standIns.hasInnerPlace = true
      this.outer.enqueue(standIns.outer)
      // Another map's `balance` may have caused this admission, and that map does not balance our `outer`.
      this.outer.balance()
    }
    const standIns: StandIns = { inner: standIn(enterOuter), outer: standIn(admit), hasInnerPlace: false }
    this.standIns.set(occupant, standIns)
    this.inner.enqueue(standIns.inner)
  }

  dequeue(occupant: Occupant): void {
    const standIns = this.standIns.get(occupant)
    this.standIns.delete(occupant)
    if (standIns?.hasInnerPlace) {
      this.outer.dequeue(standIns.outer)
      this.inner.release(standIns.inner)
    } else if (standIns) this.inner.dequeue(standIns.inner)
  }

  mark(occupant: Occupant, state: "busy" | "evictable" | "closing"): void {
    const { inner, outer } = this.standIns.get(occupant) as StandIns
    this.inner.mark(inner, state)
    this.outer.mark(outer, state)
  }

  markStuck(occupant: Occupant): void {
    const standIns = this.standIns.get(occupant)
    // The close may have ended just as its time ran out.
    if (!standIns) return
    this.inner.markStuck(standIns.inner)
    this.outer.markStuck(standIns.outer)
  }

  release(occupant: Occupant): void {
    const { inner, outer } = this.standIns.get(occupant) as StandIns
    this.standIns.delete(occupant)
    this.inner.release(inner)
    this.outer.release(outer)
  }

  balance(): void {
    this.inner.balance()
    this.outer.balance()
  }
}
