/**
 * The places of stateless requests. They count against the same `capacity` as sessions, and an idle session gives way to
 * them. But a request is never looked up, shared or idle, so it needs none of the fibers and timers of a lease.
 */
import { Deferred, Effect, Exit, type Fiber, Latch, Scope } from "effect"
import { always } from "../../../core/internal/always.ts"
import { type CloseReason, EVICTION_WAIT } from "../../../core/internal/lease/leases.ts"
import type { Occupant, Places } from "../../../core/internal/limits/places.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { HostError } from "../../HostError.ts"
import { fail } from "../failures.ts"
import type { Slot } from "./slot.ts"

/** A slot counts against `capacity` from `opening` until its scope has closed. Its `state` never goes back. */
interface RequestSlot extends Slot, Occupant {
  state: "queued" | "opening" | "open" | "closing"
  reason: CloseReason | undefined
  borrowers: number
  readonly scope: Scope.Closeable
  /** The fiber of its request, which also opens it. */
  readonly fiber: Fiber.Fiber<unknown, unknown>
  /** Present if it has had to wait for its place. */
  admitted: Deferred.Deferred<void, HostError> | undefined
}

export class RequestSlots {
  /** How many are open. An open slot always has a borrower. */
  busy = 0
  private readonly places: Places
  private readonly supervisor: Supervisor
  private readonly drainTimeout: number
  private readonly onChange: () => void
  private readonly slots = new Set<RequestSlot>()
  /** Present once shutdown has begun. It opens when no slot is left. */
  private drained: Latch.Latch | undefined

  /** `onChange` is called whenever `busy` has changed. */
  constructor(places: Places, supervisor: Supervisor, drainTimeout: number, onChange: () => void) {
    this.places = places
    this.supervisor = supervisor
    this.drainTimeout = drainTimeout
    this.onChange = onChange
  }

  /** Takes a place, runs `open` in the slot's scope, and then `run`, which must retain the slot if it is to last. */
  use<A, R>(
    open: (slot: Slot) => Effect.Effect<A, HostError, Scope.Scope>,
    run: (value: A) => Effect.Effect<A, never, R>
  ): Effect.Effect<A, HostError, R> {
    return Effect.uninterruptibleMask((restore) =>
      Effect.withFiber((fiber) => {
        if (this.drained) return fail("shutdown")
        if (!this.places.hasRoom(undefined)) return fail("capacity")
        const slot = this.enqueue(fiber)
        const opening = Effect.andThen(this.admission(slot), () => Scope.provide(open(slot), slot.scope))
        const used = Effect.flatMap(opening, (value) => {
          this.markOpen(slot)
          return run(value)
        })
        return always(restore(used), () => this.leave(slot))
      })
    )
  }

  /** Refuses new requests, and closes those that are left after `drainTimeout`. */
  readonly shutdown: Effect.Effect<void> = Effect.suspend(() => {
    const drained = Latch.makeUnsafe(this.slots.size === 0)
    this.drained = drained
    const slots = [...this.slots]
    const queued = slots.filter(({ state }) => state === "queued")
    for (const slot of slots) slot.retire("shutdown")
    for (const slot of queued) this.places.dequeue(slot)
    for (const { admitted } of queued) if (admitted) Deferred.doneUnsafe(admitted, fail("shutdown"))
    // A slot that is still opening closes once its factory has stopped.
    const end = (slot: RequestSlot): void =>
      slot.state === "opening" ? slot.fiber.interruptUnsafe() : this.close(slot)
    const force = Effect.sync(() => slots.forEach(end))
    const inTime = Effect.timeoutOrElse(drained.await, { duration: this.drainTimeout, orElse: () => force })
    return Effect.andThen(Effect.interruptible(inTime), drained.await)
  })

  private enqueue(fiber: RequestSlot["fiber"]): RequestSlot {
    const slot: RequestSlot = {
      state: "queued",
      reason: undefined,
      borrowers: 1,
      scope: Scope.makeUnsafe(),
      fiber,
      admitted: undefined,
      principal: undefined,
      older: undefined,
      newer: undefined,
      admit: () => {
        slot.state = "opening"
        if (slot.admitted) Deferred.doneUnsafe(slot.admitted, Effect.yieldNow)
      },
      evict: () => this.close(slot),
      retain: () => {
        if (slot.state !== "open") return undefined
        slot.borrowers++
        return () => this.leave(slot)
      },
      retire: (reason) => {
        slot.reason ??= reason
      }
    }
    this.slots.add(slot)
    this.places.enqueue(slot)
    this.places.balance()
    return slot
  }

  private admission(slot: RequestSlot): Effect.Effect<void, HostError> {
    if (slot.state !== "queued") return Effect.void
    slot.admitted = Deferred.makeUnsafe()
    const admitted = Deferred.await(slot.admitted)
    return Effect.timeoutOrElse(admitted, { duration: EVICTION_WAIT, orElse: () => fail("capacity") })
  }

  private markOpen(slot: RequestSlot): void {
    slot.state = "open"
    this.busy++
    this.onChange()
  }

  private leave(slot: RequestSlot): void {
    if (--slot.borrowers === 0) this.close(slot)
  }

  private close(slot: RequestSlot): void {
    const { state } = slot
    if (state === "closing") return
    slot.state = "closing"
    if (state === "queued") {
      this.places.dequeue(slot)
      this.forget(slot)
      return
    }
    this.places.mark(slot, "closing")
    if (state === "open") this.busy--
    this.onChange()
    this.supervisor.fork("request close", Scope.close(slot.scope, Exit.void)).addObserver(() => {
      this.places.release(slot)
      this.places.balance()
      this.forget(slot)
    })
  }

  private forget(slot: RequestSlot): void {
    this.slots.delete(slot)
    if (this.slots.size === 0) this.drained?.openUnsafe()
  }
}
