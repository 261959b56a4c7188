/**
 * The machine behind `LeaseMap`, the pool and the host.
 *
 * `RcMap` holds one entry per generation, a slot: it runs the open, keeps the idle timer and closes the entry once.
 * This module adds what it lacks: capacity, eviction, generations and draining.
 *
 * Invariants, kept by making every transition synchronous:
 * - a slot counts against capacity from admission until its close has finished;
 * - a slot with borrowers holds one reference in the `RcMap`, its pin;
 * - only a current slot gains borrowers, and a retired one closes when the last has left.
 */
import {
  Context,
  Deferred,
  Effect,
  Equal,
  Exit,
  MutableHashMap,
  Option,
  Random,
  RcMap,
  References,
  Scope
} from "effect"
import { PoolClosed, PoolExhausted } from "../Errors.ts"
import * as Background from "./background.ts"
import { Chain, type Link } from "./chain.ts"
import * as Opt from "./options.ts"

/** Why a resource was closed. */
export type CloseReason = "idle" | "capacity" | "lifetime" | "invalidated" | "closed" | "lost" | "released" | "shutdown"

/** All durations are milliseconds. */
export interface Settings<A> {
  /** Opens every error message. */
  readonly name: string
  readonly capacity: number
  /** At 0, a caller who finds every resource busy is refused at once. */
  readonly acquireTimeout: number
  readonly maxWaiters: number
  readonly idleTimeToLive: number
  readonly maxLifetime: number | undefined
  readonly drainTimeout: number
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

export type Open<K, A, E> = (generation: Generation<K>) => Effect.Effect<A, E, Scope.Scope>

export interface Stats {
  readonly open: number
  readonly busy: number
  readonly idle: number
  readonly waiting: number
}

export type Refusal = PoolExhausted | PoolClosed

/** With an `acquireTimeout` of 0, how long a caller still waits for a close that is making room for it. */
const EVICTION_WAIT = 30_000

/** After this long, a close is no longer expected to make room, and an idle resource is evicted in its stead. */
const STUCK_CLOSE = 10_000

class Slot<K, A, E> implements Generation<K>, Link<Slot<K, A, E>> {
  readonly key: K
  readonly generation: number
  readonly ready = Deferred.makeUnsafe<A, E | Refusal>()
  readonly closed = Deferred.makeUnsafe<void>()
  state: "queued" | "opening" | "open" | "closing" = "queued"
  reason: CloseReason | undefined
  borrowers = 0
  pin: Scope.Closeable | undefined
  value: A | undefined
  older: Slot<K, A, E> | undefined
  newer: Slot<K, A, E> | undefined
  /** Dropped once it has started, with all that it refers to. */
  open: Open<K, A, E> | undefined

  constructor(key: K, generation: number, open: Open<K, A, E>) {
    this.key = key
    this.generation = generation
    this.open = open
    Equal.byReferenceUnsafe(this)
  }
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

  private readonly settings: Settings<A>
  private readonly background: Background.Background
  private readonly books: Background.Background
  private resources!: RcMap.RcMap<Slot<K, A, E>, Exit.Exit<A, E>>
  private readonly current = MutableHashMap.empty<K, Slot<K, A, E>>()
  private readonly admitted = new Set<Slot<K, A, E>>()
  private readonly retired = new Set<Slot<K, A, E>>()
  /** Waiting for capacity, oldest first. */
  private readonly queue = new Set<Slot<K, A, E>>()
  /** Idle and evictable, least recently used first. */
  private readonly spare = new Chain<Slot<K, A, E>>()
  /** Closing, and expected to free its place soon. */
  private readonly leaving = new Set<Slot<K, A, E>>()
  /** The end of each key's running open, which may be that of a retired slot. */
  private readonly opens = MutableHashMap.empty<K, Deferred.Deferred<void>>()
  private generations = 0
  private busy = 0
  private idle = 0
  private waiting = 0
  private balancing = false
  private shut = false

  private constructor(settings: Settings<A>, background: Background.Background, books: Background.Background) {
    this.settings = settings
    this.background = background
    this.books = books
  }

  static make<K, A, E>(settings: Settings<A>): Effect.Effect<Leases<K, A, E>, never, Scope.Scope> {
    const build = Effect.gen(function* () {
      const background = yield* Background.make()
      // Fibers that touch the RcMap never yield part-way, so that its entries and our slots change together.
      const books = yield* Effect.provideService(Background.make(), References.PreventSchedulerYield, true)
      const self = new Leases<K, A, E>(settings, background, books)
      // The RcMap adds its timers to its scope as they start. In ours, they would be awaited before shutdown began.
      const timers = yield* Scope.fork(yield* Effect.scope)
      self.resources = yield* RcMap.make({
        lookup: (slot: Slot<K, A, E>) => self.live(slot),
        idleTimeToLive: settings.idleTimeToLive
      }).pipe(Effect.setContext(Context.add(books.context, Scope.Scope, timers)))
      yield* Effect.addFinalizer(() => self.shutdown)
      return self
    })
    // Shutdown needs the fibers that were set up before it, even if the owner's finalizers run in parallel.
    return Effect.flatMap(
      Effect.flatMap(Effect.scope, (owner) => Scope.fork(owner, "sequential")),
      (scope) => Scope.provide(build, scope)
    )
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

  /** Borrows for as long as `run` takes. `open` is used only if the key has no current generation. */
  use<B, E2, R>(
    key: K,
    open: Open<K, A, E>,
    run: (value: A, generation: Generation<K>) => Effect.Effect<B, E2, R>
  ): Effect.Effect<B, E | E2 | Refusal, R> {
    return Effect.uninterruptibleMask((restore): Effect.Effect<B, E | E2 | Refusal, R> => {
      const slot = this.join(key, open)
      if (!(slot instanceof Slot)) return Effect.fail(slot)
      return Effect.onExit(restore(Effect.flatMap(this.ready(slot), (value) => run(value, slot))), () =>
        Effect.sync(() => this.leave(slot))
      )
    })
  }

  /** Borrows until the scope closes. A borrow that fails or is interrupted ends at once. */
  get(
    key: K,
    open: Open<K, A, E>
  ): Effect.Effect<{ readonly value: A; readonly generation: Generation<K> }, E | Refusal, Scope.Scope> {
    return Effect.uninterruptibleMask((restore) => {
      const slot = this.join(key, open)
      if (!(slot instanceof Slot)) return Effect.fail(slot)
      const leave = Effect.sync(() => this.leave(slot))
      return restore(this.ready(slot)).pipe(
        Effect.onError(() => leave),
        Effect.tap(() => Effect.addFinalizer(() => leave)),
        Effect.map((value) => ({ value, generation: slot }))
      )
    })
  }

  /** Retires the key's resource, if it is still that generation. Its borrowers go on; new ones get a fresh one. */
  invalidate(key: K, generation: number | undefined, reason: CloseReason): void {
    const slot = this.slotOf(key)
    if (slot && slot.state !== "queued" && (generation ?? slot.generation) === slot.generation) {
      this.retire(slot, reason)
    }
  }

  /** Retires every generation of the key now, and closes each within `drainTimeout`. The result waits for that. */
  close(key: K, reason: CloseReason): Effect.Effect<void> {
    const slots = [...this.retired].filter((slot) => Equal.equals(slot.key, key))
    const slot = this.slotOf(key)
    return this.drain(slot && slot.state !== "queued" ? [...slots, slot] : slots, reason)
  }

  /** `close`, for every key that matches. */
  closeWhere(matches: (key: K) => boolean, reason: CloseReason): Effect.Effect<void> {
    return this.drain(
      [...this.admitted].filter((slot) => matches(slot.key)),
      reason
    )
  }

  /** Refuses new borrows, drains and closes everything. Closing the scope does this too. */
  readonly shutdown: Effect.Effect<void> = Effect.suspend(() => {
    this.shut = true
    const queued = [...this.queue]
    this.queue.clear()
    for (const slot of queued) Deferred.doneUnsafe(slot.ready, Exit.fail(this.closedError("shutdown")))
    return this.closeWhere(() => true, "shutdown")
  })

  private slotOf(key: K): Slot<K, A, E> | undefined {
    return Option.getOrUndefined(MutableHashMap.get(this.current, key))
  }

  private join(key: K, open: Open<K, A, E>): Slot<K, A, E> | Refusal {
    if (this.shut) return this.closedError("shutdown")
    const { name, capacity, acquireTimeout, maxWaiters } = this.settings
    let slot = this.slotOf(key)
    if (slot?.state === "open") {
      if (slot.borrowers++ === 0) {
        this.spare.delete(slot)
        this.idle--
        this.busy++
        this.pin(slot)
        this.settings.onChange?.()
      }
      return slot
    }
    if (this.waiting >= maxWaiters) {
      const message = `${name}: ${maxWaiters} callers are waiting already. Shed load, or raise maxWaiters.`
      return new PoolExhausted({ reason: "waiters", message })
    }
    if (!slot) {
      const room = capacity - this.admitted.size + this.leaving.size + this.spare.size - this.queue.size
      if (acquireTimeout === 0 && room <= 0) return this.fullError()
      slot = new Slot(key, ++this.generations, open)
      MutableHashMap.set(this.current, key, slot)
      this.queue.add(slot)
    }
    slot.borrowers++
    this.waiting++
    this.balance()
    return slot
  }

  private ready(slot: Slot<K, A, E>): Effect.Effect<A, E | Refusal> {
    if (slot.state === "open") return Effect.succeed(slot.value as A)
    const opened = Deferred.await(slot.ready)
    if (slot.state !== "queued") return opened
    return Effect.timeoutOrElse(opened, {
      duration: this.settings.acquireTimeout || EVICTION_WAIT,
      orElse: () => (slot.state === "queued" ? Effect.fail(this.fullError()) : opened)
    })
  }

  private leave(slot: Slot<K, A, E>): void {
    if (slot.state === "queued" || slot.state === "opening") this.waiting--
    if (--slot.borrowers === 0) {
      if (slot.state === "queued") {
        this.queue.delete(slot)
        MutableHashMap.remove(this.current, slot.key)
      } else if (slot.state === "open") {
        this.busy--
        this.idle++
        if (slot.reason !== undefined) this.evict(slot, slot.reason)
        else this.rest(slot)
      } else {
        // Nobody waits for this open any more.
        this.evict(slot, "released")
      }
    }
    this.balance()
  }

  private rest(slot: Slot<K, A, E>): void {
    if (this.settings.evictable?.(slot.value as A) ?? true) this.spare.add(slot)
    this.books.fork(this.unpin(slot))
  }

  /** Admits queued slots in order, and evicts as many idle ones as the rest need. */
  private balance(): void {
    if (this.balancing) return
    this.balancing = true
    while (this.queue.size > 0) {
      const [next] = this.queue
      if (next && this.admitted.size < this.settings.capacity) {
        this.queue.delete(next)
        this.admitted.add(next)
        next.state = "opening"
        this.pin(next)
        continue
      }
      const { oldest } = this.spare
      if (!oldest || this.queue.size <= this.leaving.size) break
      this.evict(oldest, "capacity")
    }
    this.balancing = false
    this.settings.onChange?.()
  }

  private pin(slot: Slot<K, A, E>): void {
    slot.pin = Scope.makeUnsafe()
    // Waiters are woken from here, once the lookup's fiber has ended. Were it still running when they leave, an expiry
    // would have to wait for it, and the slot could be borrowed again after the RcMap had dropped it.
    const pinned = Effect.map(RcMap.get(this.resources, slot), (exit) => this.opened(slot, exit))
    this.books.fork(Scope.provide(pinned, slot.pin))
  }

  private unpin(slot: Slot<K, A, E>): Effect.Effect<void> {
    const { pin } = slot
    slot.pin = undefined
    return pin ? Scope.close(pin, Exit.void) : Effect.void
  }

  /** The `RcMap` lookup: opens the slot's resource, and leaves its close as the entry's finalizer. */
  private live(slot: Slot<K, A, E>): Effect.Effect<Exit.Exit<A, E>, never, Scope.Scope> {
    const scope = Scope.makeUnsafe()
    const open = slot.open as Open<K, A, E>
    slot.open = undefined
    // Yielding first lets the borrower's own step finish before any of the user's code runs.
    const opening = Effect.yieldNow.pipe(
      Effect.andThen(this.inTurn(slot.key, () => open(slot))),
      Effect.tap(() => this.limitLifetime(slot)),
      Effect.setContext(Context.add(this.background.context, Scope.Scope, scope)),
      Effect.exit
    )
    return Effect.andThen(this.closeWith(slot, scope), opening)
  }

  /** Runs an open once the key's previous one has ended: an abandoned open may be slow to stop. */
  private inTurn(key: K, open: () => Effect.Effect<A, E, Scope.Scope>): Effect.Effect<A, E, Scope.Scope> {
    return Effect.uninterruptibleMask((restore) => {
      const previous = Option.getOrUndefined(MutableHashMap.get(this.opens, key))
      if (previous) return restore(Effect.andThen(Deferred.await(previous), this.inTurn(key, open)))
      const ended = Deferred.makeUnsafe<void>()
      MutableHashMap.set(this.opens, key, ended)
      return Effect.onExit(restore(Effect.suspend(open)), () => {
        MutableHashMap.remove(this.opens, key)
        return Deferred.succeed(ended, undefined)
      })
    })
  }

  private closeWith(slot: Slot<K, A, E>, scope: Scope.Closeable): Effect.Effect<void, never, Scope.Scope> {
    const close = Effect.suspend(() => {
      this.beginClosing(slot, "idle")
      return Effect.setContext(
        Effect.catchCause(Scope.close(scope, Exit.void), (cause) =>
          Effect.logError(`${this.settings.name}: a finalizer failed.`, cause)
        ),
        this.background.context
      )
    })
    return Effect.flatMap(Effect.scope, (entry) =>
      Scope.addFinalizer(
        entry,
        Effect.map(close, () => this.closed(slot))
      )
    )
  }

  private limitLifetime(slot: Slot<K, A, E>): Effect.Effect<unknown, never, Scope.Scope> {
    const { maxLifetime } = this.settings
    if (maxLifetime === undefined) return Effect.void
    // Jitter keeps resources that opened together from expiring together.
    return Random.nextBetween(0.9, 1).pipe(
      Effect.flatMap((share) => Effect.sleep(share * maxLifetime)),
      Effect.map(() => this.retire(slot, "lifetime")),
      Effect.forkScoped
    )
  }

  private opened(slot: Slot<K, A, E>, exit: Exit.Exit<A, E>): void {
    if (slot.state !== "opening") return
    if (Exit.isSuccess(exit)) {
      this.waiting -= slot.borrowers
      this.busy++
      slot.state = "open"
      slot.value = exit.value
    } else {
      this.evict(slot, "released", exit)
    }
    this.settings.onChange?.()
    Deferred.doneUnsafe(slot.ready, exit)
  }

  private retire(slot: Slot<K, A, E>, reason: CloseReason): void {
    if (slot.borrowers === 0) this.evict(slot, reason)
    else if (this.forget(slot, reason)) this.settings.onRetire?.(slot.value as A, reason)
  }

  /** Whether `onRetire` is due. That may wake a fiber which borrows, so it is called once the transition is complete. */
  private forget(slot: Slot<K, A, E>, reason: CloseReason): boolean {
    if (slot.reason !== undefined) return false
    slot.reason = reason
    MutableHashMap.remove(this.current, slot.key)
    this.retired.add(slot)
    return slot.state === "open"
  }

  private beginClosing(slot: Slot<K, A, E>, reason: CloseReason): void {
    if (slot.state === "closing") return
    const retiring = this.forget(slot, reason)
    this.spare.delete(slot)
    if (slot.state === "opening") this.waiting -= slot.borrowers
    else if (slot.borrowers > 0) this.busy--
    else this.idle--
    slot.state = "closing"
    this.leaving.add(slot)
    this.background.fork(
      Effect.timeoutOrElse(Deferred.await(slot.closed), { duration: STUCK_CLOSE, orElse: () => this.stuck(slot) })
    )
    if (retiring) this.settings.onRetire?.(slot.value as A, reason)
    this.settings.onChange?.()
  }

  private stuck(slot: Slot<K, A, E>): Effect.Effect<void> {
    if (!this.leaving.delete(slot)) return Effect.void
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
    const close = Effect.andThen(RcMap.invalidate(this.resources, slot), this.unpin(slot))
    this.books.fork(Effect.andThen(Effect.yieldNow, close))
    if (awaited) {
      Deferred.doneUnsafe(slot.ready, outcome ?? Exit.fail(this.closedError(this.shut ? "shutdown" : "closed")))
    }
  }

  private closed(slot: Slot<K, A, E>): void {
    this.leaving.delete(slot)
    this.admitted.delete(slot)
    this.retired.delete(slot)
    this.balance()
    Deferred.doneUnsafe(slot.closed, Exit.void)
  }

  private drain(slots: ReadonlyArray<Slot<K, A, E>>, reason: CloseReason): Effect.Effect<void> {
    for (const slot of slots) this.retire(slot, reason)
    const closed = Effect.forEach(slots, (slot) => Deferred.await(slot.closed), { discard: true })
    if (slots.some((slot) => slot.state !== "closing")) {
      const force = Effect.sync(() => {
        for (const slot of slots) this.evict(slot, reason)
      })
      this.background.fork(Effect.timeoutOrElse(closed, { duration: this.settings.drainTimeout, orElse: () => force }))
    }
    return closed
  }

  private fullError(): PoolExhausted {
    const { name, capacity, acquireTimeout } = this.settings
    const message = `${name}: all ${capacity} places were still in use after ${acquireTimeout} ms. Release leases sooner, or raise capacity or acquireTimeout.`
    return new PoolExhausted({ reason: "capacity", message })
  }

  private closedError(reason: PoolClosed["reason"]): PoolClosed {
    const cause = reason === "shutdown" ? "it has shut down. Make a new one" : "closed while opening. Ask again"
    return new PoolClosed({ reason, message: `${this.settings.name}: ${cause}.` })
  }
}
