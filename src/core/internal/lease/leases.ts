/**
 * The machine behind `LeaseMap`, the pool and the host.
 *
 * Each generation of a key is a slot, which moves from `queued` through `opening` and `open` to `closing`. This module
 * keeps that state and counts the borrowers. `Places` says when a slot may open, and `Resources` runs its open and close.
 *
 * Invariants, kept by making every transition synchronous:
 * - a slot takes up a place from admission until its close has finished;
 * - a slot that is opening or has borrowers is pinned in `Resources`, and so has no idle timer;
 * - only a current slot gains borrowers, and a retired one closes when the last has left.
 */

import { Deferred, Effect, Equal, Exit, MutableHashMap, Option, type Scope } from "effect"
import type { PoolClosed, PoolExhausted } from "../../Errors.ts"
import { always } from "../always.ts"
import type { Occupant, Placement } from "../limits/places.ts"
import type { Principal } from "../limits/turns.ts"
import * as Opt from "../options.ts"
import { inOrderedScope } from "../orderedScope.ts"
import { Supervisor } from "../supervisor.ts"
import { type Timer, Timers } from "../timers.ts"
import { closedError, noPlace, tooManyWaiters } from "./refusals.ts"
import { type Pinnable, Resources } from "./resources.ts"
import { TaggedSet } from "./taggedSet.ts"

/** Why a resource was closed. */
export type CloseReason = "idle" | "capacity" | "lifetime" | "invalidated" | "closed" | "lost" | "released" | "shutdown"

/** All durations are milliseconds. */
export interface Settings<K, A> {
  /** The first word of every error message. */
  readonly name: string
  /** At 0, a caller who finds every resource busy is refused at once. */
  readonly acquireTimeout: number
  readonly maxWaiters: number
  readonly idleTimeToLive: number
  readonly maxLifetime: number | undefined
  readonly drainTimeout: number
  /** The tags under which `find` and `close` reach a key's resources, without a scan. Compared with `Equal`. */
  readonly tagsOf?: (key: K) => ReadonlyArray<unknown>
  /** Whose turn a key takes when it waits for a place. Without this, keys are admitted in order of arrival. */
  readonly principalOf?: (key: K) => Principal
  /** How long a resource must have been idle before it is closed to make room. Default: 0. */
  readonly evictAfter?: number
  /** Whether an open goes on when nobody waits for it any more. It can then be evicted, like an idle resource. */
  readonly finishesOpens?: boolean
  /** Whether an idle resource may be closed to make room. Asked when it falls idle. */
  readonly evictable?: (value: A) => boolean
  /** Called when an open resource stops being its key's current one, before its borrowers have left. */
  readonly onRetire?: (value: A, reason: CloseReason) => void
  /** Called whenever `stats` may have changed. */
  readonly onChange?: () => void
}

/** One generation of one key. */
export interface Generation<K> {
  readonly key: K
  readonly generation: number
  /** Set once it is retired, so a finalizer can tell why it runs. */
  readonly reason: CloseReason | undefined
}

/** A generation that has a place. Times are epoch milliseconds. */
export interface SlotView<K, A> extends Generation<K> {
  readonly state: "queued" | "opening" | "open" | "closing"
  readonly borrowers: number
  readonly value: A | undefined
  /** When its open ended, or until then, when it began. */
  readonly openedAt: number
  /** When a borrow last began or ended. */
  readonly usedAt: number
}

export type Open<K, A, E> = (generation: Generation<K>) => Effect.Effect<A, E, Scope.Scope>

export interface Stats {
  readonly open: number
  readonly busy: number
  readonly idle: number
  readonly waiting: number
}

/** Every resource with this tag. Where a selection is optional, leaving it out selects all. */
export interface Selection {
  readonly tag: unknown
}

type BorrowError = PoolExhausted | PoolClosed

/** With an `acquireTimeout` of 0, how long a caller still waits for a close that is making room for it. */
export const EVICTION_WAIT = 30_000

/** After this long, a close is no longer expected to make room, and an idle resource is evicted in its stead. */
const STUCK_CLOSE = 10_000

interface Slot<K, A, E> extends SlotView<K, A>, Occupant, Pinnable<K, A, E, Generation<K>> {
  readonly ready: Deferred.Deferred<A, E | BorrowError>
  readonly closed: Deferred.Deferred<void>
  state: SlotView<K, A>["state"]
  reason: CloseReason | undefined
  borrowers: number
  openedAt: number
  usedAt: number
  /** The timer that runs while it has been idle for less than `evictAfter`. */
  grace: Timer | undefined
  value: A | undefined
}

export class Leases<K, A, E> {
  /** The settings as users give them, with their defaults. */
  static readonly options = {
    capacity: Opt.withDefault(Opt.count(), 1000),
    acquireTimeout: Opt.withDefault(Opt.millis, 30_000),
    maxWaiters: Opt.withDefault(Opt.count(), 100_000),
    idleTimeToLive: Opt.withDefault(Opt.millis, 15 * 60_000),
    maxLifetime: Opt.optional(Opt.positiveMillis),
    drainTimeout: Opt.withDefault(Opt.millis, 5000)
  }

  private readonly settings: Settings<K, A>
  private readonly places: Placement
  private readonly supervisor: Supervisor
  private readonly timers: Timers
  private resources!: Resources<K, A, E, Slot<K, A, E>>
  /** Each key's slot that new borrowers get. */
  private readonly current = MutableHashMap.empty<K, Slot<K, A, E>>()
  /** The slots that have a place, retired ones too. */
  private readonly admitted: TaggedSet<Slot<K, A, E>>
  private generations = 0
  private busy = 0
  private idle = 0
  private waiting = 0
  private shut = false

  private constructor(settings: Settings<K, A>, places: Placement, supervisor: Supervisor) {
    this.settings = settings
    this.places = places
    this.supervisor = supervisor
    this.admitted = new TaggedSet(({ key }) => settings.tagsOf?.(key) ?? [])
    this.timers = new Timers(supervisor)
  }

  /** Several maps may be given the same `places`. */
  static make<K, A, E>(
    settings: Settings<K, A>,
    places: Placement
  ): Effect.Effect<Leases<K, A, E>, never, Scope.Scope> {
    return Effect.gen(function* () {
      const supervisor = yield* Supervisor.make(settings.name)
      const self = new Leases<K, A, E>(settings, places, supervisor)
      self.resources = yield* Resources.make<K, A, E, Slot<K, A, E>>(settings, supervisor, {
        onOpened: (slot, exit) => self.opened(slot, exit),
        onExpired: (slot) => self.retire(slot, "lifetime"),
        onClosing: (slot) => self.beginClosing(slot, "idle"),
        onClosed: (slot) => self.closed(slot)
      })
      yield* Effect.addFinalizer(() => self.shutdown)
      return self
    }).pipe(inOrderedScope)
  }

  get stats(): Stats {
    return { open: this.busy + this.idle, busy: this.busy, idle: this.idle, waiting: this.waiting }
  }

  get isShutdown(): boolean {
    return this.shut
  }

  /** The key's resource, if it is open. This is no borrow: it may close at any time. */
  peek(key: K): A | undefined {
    return this.slotOf(key)?.value
  }

  /** The selected resources that have opened and not finished closing, oldest first. This is no borrow either. */
  find(selection?: Selection): Array<A> {
    return [...this.admitted.select(selection)].flatMap(({ value }) => (value === undefined ? [] : [value]))
  }

  /** Whether any selected generation has a place. */
  has(selection?: Selection): boolean {
    return this.admitted.select(selection).size > 0
  }

  /** Every generation that has a place, oldest first. */
  get slots(): ReadonlyArray<SlotView<K, A>> {
    return [...this.admitted.select()]
  }

  /** Records a use of the generation that `open` was given, for a caller that holds a borrow of it already. */
  touch(generation: Generation<K>): void {
    const slot = generation as Slot<K, A, E>
    slot.usedAt = this.supervisor.clock.currentTimeMillisUnsafe()
  }

  /** Borrows for as long as `run` takes. `open` is used only if the key has no current generation. */
  use<B, E2, R>(
    key: K,
    open: Open<K, A, E>,
    run: (value: A, generation: Generation<K>) => Effect.Effect<B, E2, R>
  ): Effect.Effect<B, E | E2 | BorrowError, R> {
    return Effect.uninterruptibleMask((restore): Effect.Effect<B, E | E2 | BorrowError, R> => {
      const slot = this.join(key, open)
      if (slot instanceof Error) return Effect.fail(slot)
      return always(restore(Effect.flatMap(this.ready(slot), (value) => run(value, slot))), () => this.leave(slot))
    })
  }

  /** Borrows until the scope closes. A borrow that fails or is interrupted ends at once. */
  get(
    key: K,
    open: Open<K, A, E>
  ): Effect.Effect<{ readonly value: A; readonly generation: Generation<K> }, E | BorrowError, Scope.Scope> {
    return Effect.uninterruptibleMask((restore) => {
      const slot = this.join(key, open)
      if (slot instanceof Error) return Effect.fail(slot)
      const leave = Effect.sync(() => this.leave(slot))
      return restore(this.ready(slot)).pipe(
        Effect.onError(() => leave),
        Effect.tap(() => Effect.addFinalizer(() => leave)),
        Effect.map((value) => ({ value, generation: slot }))
      )
    })
  }

  /**
   * Borrows the generation that `open` was given, at once, until the result is called. It gives nothing unless that
   * generation is open. A retired one is open only while it has borrowers, whose work this borrow then continues.
   */
  retain(generation: Generation<K>): (() => void) | undefined {
    const slot = generation as Slot<K, A, E>
    if (slot.state !== "open") return undefined
    this.addBorrower(slot)
    return () => this.leave(slot)
  }

  /** Retires the key's resource, if it is still that generation. Its borrowers go on; new ones get a fresh one. */
  invalidate(key: K, generation: number | undefined, reason: CloseReason): void {
    const slot = this.slotOf(key)
    if (slot && slot.state !== "queued" && (generation ?? slot.generation) === slot.generation) {
      this.retire(slot, reason)
    }
  }

  /** Retires the selected resources now, and closes each within `drainTimeout`. The result waits for that. */
  close(reason: CloseReason, selection?: Selection): Effect.Effect<void> {
    const slots = [...this.admitted.select(selection)]
    for (const slot of slots) this.retire(slot, reason)
    const closed = Effect.forEach(slots, (slot) => Deferred.await(slot.closed), { discard: true })
    if (slots.some((slot) => slot.state !== "closing")) {
      const force = Effect.sync(() => slots.forEach((slot) => this.evict(slot, reason)))
      const drained = Effect.timeoutOrElse(closed, { duration: this.settings.drainTimeout, orElse: () => force })
      this.supervisor.fork("drain", drained)
    }
    return closed
  }

  /** Refuses new borrows, drains and closes everything. Closing the scope does this too. */
  readonly shutdown: Effect.Effect<void> = Effect.suspend(() => {
    this.shut = true
    const queued = [...MutableHashMap.values(this.current)].filter(({ state }) => state === "queued")
    for (const slot of queued) this.places.dequeue(slot)
    for (const slot of queued) Deferred.doneUnsafe(slot.ready, Exit.fail(closedError(this.settings.name, "shutdown")))
    return this.close("shutdown")
  })

  private slotOf(key: K): Slot<K, A, E> | undefined {
    return Option.getOrUndefined(MutableHashMap.get(this.current, key))
  }

  private join(key: K, open: Open<K, A, E>): Slot<K, A, E> | BorrowError {
    if (this.shut) return closedError(this.settings.name, "shutdown")
    const { name, acquireTimeout, maxWaiters } = this.settings
    let slot = this.slotOf(key)
    if (slot?.state === "open") {
      this.addBorrower(slot)
      return slot
    }
    if (this.waiting >= maxWaiters) return tooManyWaiters(name, maxWaiters)
    const principal = slot ? slot.principal : this.settings.principalOf?.(key)
    if (!slot && acquireTimeout === 0 && !this.places.hasRoom(principal))
      return noPlace(this.settings, this.places.bottleneck(principal), principal)
    slot ??= this.enqueue(key, principal, open)
    if (slot.state === "opening") this.markBusy(slot)
    this.touch(slot)
    slot.borrowers++
    this.waiting++
    this.balance()
    return slot
  }

  private addBorrower(slot: Slot<K, A, E>): void {
    this.touch(slot)
    if (slot.borrowers++ > 0) return
    this.markBusy(slot)
    this.idle--
    this.busy++
    this.resources.pin(slot)
    this.settings.onChange?.()
  }

  private enqueue(key: K, principal: Principal, open: Open<K, A, E>): Slot<K, A, E> {
    const slot: Slot<K, A, E> = {
      key,
      principal,
      generation: ++this.generations,
      ready: Deferred.makeUnsafe(),
      closed: Deferred.makeUnsafe(),
      state: "queued",
      reason: undefined,
      borrowers: 0,
      openedAt: 0,
      usedAt: 0,
      grace: undefined,
      pin: undefined,
      value: undefined,
      open,
      older: undefined,
      newer: undefined,
      admit: () => this.admit(slot),
      evict: () => this.evict(slot, slot.state === "opening" ? "released" : "capacity")
    }
    MutableHashMap.set(this.current, key, Equal.byReferenceUnsafe(slot))
    this.places.enqueue(slot)
    return slot
  }

  private admit(slot: Slot<K, A, E>): void {
    slot.state = "opening"
    slot.openedAt = this.supervisor.clock.currentTimeMillisUnsafe()
    this.admitted.add(slot)
    this.resources.pin(slot)
  }

  private ready(slot: Slot<K, A, E>): Effect.Effect<A, E | BorrowError> {
    if (slot.state === "open") return Effect.succeed(slot.value as A)
    const opened = Deferred.await(slot.ready)
    if (slot.state !== "queued") return opened
    return Effect.timeoutOrElse(opened, {
      duration: this.settings.acquireTimeout || EVICTION_WAIT,
      orElse: () =>
        slot.state === "queued"
          ? Effect.fail(noPlace(this.settings, this.places.bottleneck(slot.principal, slot), slot.principal))
          : opened
    })
  }

  private leave(slot: Slot<K, A, E>): void {
    if (slot.state === "queued" || slot.state === "opening") this.waiting--
    this.touch(slot)
    if (--slot.borrowers === 0) {
      if (slot.state === "queued") {
        this.places.dequeue(slot)
        MutableHashMap.remove(this.current, slot.key)
      } else if (slot.state === "open") {
        this.busy--
        this.idle++
        if (slot.reason !== undefined) this.evict(slot, slot.reason)
        else this.fallIdle(slot)
      } else if (slot.state === "opening" && slot.reason === undefined && this.settings.finishesOpens) {
        this.markEvictable(slot)
      } else {
        // Nobody waits for this open any more.
        this.evict(slot, "released")
      }
    }
    this.balance()
  }

  private fallIdle(slot: Slot<K, A, E>): void {
    if (this.settings.evictable?.(slot.value as A) ?? true) this.markEvictable(slot)
    this.resources.unpin(slot)
  }

  private markBusy(slot: Slot<K, A, E>): void {
    this.timers.clear(slot.grace)
    this.places.mark(slot, "busy")
  }

  /** Lets the slot be closed to make room, once `evictAfter` has passed. */
  private markEvictable(slot: Slot<K, A, E>): void {
    const { evictAfter = 0 } = this.settings
    const afterGrace = (): void => {
      this.places.mark(slot, "evictable")
      this.balance()
    }
    if (evictAfter === 0) this.places.mark(slot, "evictable")
    else slot.grace = this.timers.after(evictAfter, afterGrace)
  }

  private balance(): void {
    this.places.balance()
    this.settings.onChange?.()
  }

  private opened(slot: Slot<K, A, E>, exit: Exit.Exit<A, E>): void {
    if (slot.state !== "opening") return
    if (Exit.isSuccess(exit)) {
      this.waiting -= slot.borrowers
      slot.state = "open"
      slot.value = exit.value
      slot.openedAt = this.supervisor.clock.currentTimeMillisUnsafe()
      slot.usedAt = slot.openedAt
      if (slot.borrowers > 0) this.busy++
      else this.openedUnused(slot)
    } else {
      this.evict(slot, "released", exit)
    }
    this.settings.onChange?.()
    Deferred.doneUnsafe(slot.ready, exit)
  }

  /** An open has ended after its borrowers had left. The slot's idle time starts now. */
  private openedUnused(slot: Slot<K, A, E>): void {
    this.markBusy(slot)
    this.idle++
    this.fallIdle(slot)
    this.balance()
  }

  private retire(slot: Slot<K, A, E>, reason: CloseReason): void {
    if (slot.borrowers === 0) this.evict(slot, reason)
    else if (this.unlist(slot, reason)) this.settings.onRetire?.(slot.value as A, reason)
  }

  /**
   * Takes the slot out of `current`, and says whether `onRetire` is due. `onRetire` may wake a fiber that borrows, so
   * the caller calls it only once the transition is complete.
   */
  private unlist(slot: Slot<K, A, E>, reason: CloseReason): boolean {
    if (slot.reason !== undefined) return false
    slot.reason = reason
    MutableHashMap.remove(this.current, slot.key)
    return slot.state === "open"
  }

  private beginClosing(slot: Slot<K, A, E>, reason: CloseReason): void {
    if (slot.state === "closing") return
    const retiring = this.unlist(slot, reason)
    if (slot.state === "opening") this.waiting -= slot.borrowers
    else if (slot.borrowers > 0) this.busy--
    else this.idle--
    slot.state = "closing"
    this.timers.clear(slot.grace)
    this.places.mark(slot, "closing")
    const ifStuck = { duration: STUCK_CLOSE, orElse: () => this.stuck(slot) }
    this.supervisor.fork("close", Effect.timeoutOrElse(Deferred.await(slot.closed), ifStuck))
    if (retiring) this.settings.onRetire?.(slot.value as A, reason)
    this.settings.onChange?.()
  }

  private stuck(slot: Slot<K, A, E>): Effect.Effect<void> {
    this.places.markStuck(slot)
    this.balance()
    return Effect.logWarning(
      `${this.settings.name}: a close has run for ${STUCK_CLOSE} ms, and holds a place until it ends. Give it a timeout.`
    )
  }

  /** Closes the slot now, borrowed or not. Whoever still waits for it gets `outcome`. */
  private evict(slot: Slot<K, A, E>, reason: CloseReason, outcome?: Exit.Exit<A, E>): void {
    if (slot.state === "closing") return
    const awaited = slot.state === "opening" && slot.borrowers > 0
    this.beginClosing(slot, reason)
    this.resources.close(slot)
    if (awaited) {
      Deferred.doneUnsafe(
        slot.ready,
        outcome ?? Exit.fail(closedError(this.settings.name, this.shut ? "shutdown" : "closed"))
      )
    }
  }

  private closed(slot: Slot<K, A, E>): void {
    this.places.release(slot)
    this.admitted.delete(slot)
    this.balance()
    Deferred.doneUnsafe(slot.closed, Exit.void)
  }
}
