/**
 * Runs the opens and closes of `Leases`, on an `RcMap` with one entry for each slot. The `RcMap` runs the open, keeps the
 * idle timer and closes the entry once.
 *
 * A slot that is opening or has borrowers holds one reference in the `RcMap`, its pin. The idle timer runs while it has none.
 */
import { Context, Deferred, Effect, Exit, Fiber, MutableHashMap, Option, RcMap, References, Scope } from "effect"
import { jitter } from "../backoff.ts"
import { Supervisor } from "../supervisor.ts"

/** What `Resources` keeps in a slot. Nothing else changes these fields. */
export interface Pinnable<K, A, E, Self> {
  readonly key: K
  pin: Scope.Closeable | undefined
  /** Dropped once it has started, so that the slot keeps nothing of its first borrower. */
  open: ((slot: Self) => Effect.Effect<A, E, Scope.Scope>) | undefined
}

interface Settings {
  readonly name: string
  readonly idleTimeToLive: number
  readonly maxLifetime: number | undefined
}

/** What happens to a slot's resource, in the order of time. */
interface Events<Slot, A, E> {
  /** The open has ended. Each later `pin` calls this again, with the same exit. */
  readonly onOpened: (slot: Slot, exit: Exit.Exit<A, E>) => void
  /** It has reached `maxLifetime`. */
  readonly onExpired: (slot: Slot) => void
  /** Its finalizers are about to run, after `close` or its idle time. */
  readonly onClosing: (slot: Slot) => void
  readonly onClosed: (slot: Slot) => void
}

const withoutYielding = Effect.provideService(References.PreventSchedulerYield, true)

export class Resources<K, A, E, Slot extends Pinnable<K, A, E, Slot>> {
  private readonly settings: Settings
  private readonly events: Events<Slot, A, E>
  private readonly supervisor: Supervisor
  /** Starts the fibers that touch the `RcMap`. They never yield part-way, so its entries and the slots change together. */
  private readonly atomic: Supervisor
  private entries!: RcMap.RcMap<Slot, Exit.Exit<A, E>>
  /** For each key with a running open, which may be a retired slot's: completed when that open has ended. */
  private readonly opens = MutableHashMap.empty<K, Deferred.Deferred<void>>()

  private constructor(settings: Settings, events: Events<Slot, A, E>, supervisor: Supervisor, atomic: Supervisor) {
    this.settings = settings
    this.events = events
    this.supervisor = supervisor
    this.atomic = atomic
  }

  static make<K, A, E, Slot extends Pinnable<K, A, E, Slot>>(
    settings: Settings,
    supervisor: Supervisor,
    events: Events<Slot, A, E>
  ): Effect.Effect<Resources<K, A, E, Slot>, never, Scope.Scope> {
    return Effect.gen(function* () {
      const atomic = yield* Supervisor.make(settings.name).pipe(withoutYielding)
      const self = new Resources<K, A, E, Slot>(settings, events, supervisor, atomic)
      // The RcMap adds its timers to its scope as they start. In ours, they would be awaited before shutdown began.
      const timers = yield* Scope.fork(yield* Effect.scope)
      self.entries = yield* RcMap.make({
        lookup: (slot: Slot) => self.lookup(slot),
        idleTimeToLive: settings.idleTimeToLive
      }).pipe(Effect.setContext(Context.add(atomic.context, Scope.Scope, timers)))
      return self
    })
  }

  /** Opens the slot's resource, or stops its idle timer if it is open. */
  pin(slot: Slot): void {
    slot.pin = Scope.makeUnsafe()
    // Waiters are woken from here, once the lookup's fiber has ended. Were it still running when they leave, an expiry
    // would have to wait for it, and the slot could be borrowed again after the RcMap had dropped it.
    const pinned = Effect.map(RcMap.get(this.entries, slot), (exit) => this.events.onOpened(slot, exit))
    this.atomic.fork("lease", Scope.provide(pinned, slot.pin))
  }

  /** Starts the slot's idle timer. */
  unpin(slot: Slot): void {
    this.atomic.fork("lease", this.takePin(slot))
  }

  /** Closes the resource, or interrupts its open, once the caller's own step has finished. */
  close(slot: Slot): void {
    const close = Effect.andThen(RcMap.invalidate(this.entries, slot), this.takePin(slot))
    this.atomic.fork("lease", Effect.andThen(Effect.yieldNow, close))
  }

  /** Takes the pin out of the slot now, and gives the effect that releases it. */
  private takePin(slot: Slot): Effect.Effect<void> {
    const { pin } = slot
    slot.pin = undefined
    return pin ? Scope.close(pin, Exit.void) : Effect.void
  }

  /** The `RcMap` lookup: opens the slot's resource, and leaves its close as the entry's finalizer. */
  private lookup(slot: Slot): Effect.Effect<Exit.Exit<A, E>, never, Scope.Scope> {
    const scope = Scope.makeUnsafe()
    const open = slot.open as NonNullable<Slot["open"]>
    slot.open = undefined
    // Yielding first lets the borrower's own step finish before any of the user's code runs.
    const opening = Effect.yieldNow.pipe(
      Effect.andThen(this.inTurn(slot.key, () => open(slot))),
      Effect.tap(() => this.limitLifetime(slot)),
      Effect.setContext(Context.add(this.supervisor.context, Scope.Scope, scope)),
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

  private closeWith(slot: Slot, scope: Scope.Closeable): Effect.Effect<void, never, Scope.Scope> {
    const report = (cause: unknown) => Effect.logError(`${this.settings.name}: a finalizer failed.`, cause)
    const close = Effect.suspend(() => {
      this.events.onClosing(slot)
      return Scope.close(scope, Exit.void).pipe(Effect.catchCause(report), Effect.setContext(this.supervisor.context))
    }).pipe(Effect.map(() => this.events.onClosed(slot)))
    return Effect.flatMap(Effect.scope, (entry) => Scope.addFinalizer(entry, close))
  }

  private limitLifetime(slot: Slot): Effect.Effect<unknown, never, Scope.Scope> {
    const { maxLifetime } = this.settings
    if (maxLifetime === undefined) return Effect.void
    // Jitter keeps resources that opened together from expiring together.
    const lifetime = Effect.flatMap(jitter(maxLifetime, 0.9), Effect.sleep)
    const expiry = Effect.map(lifetime, () => this.events.onExpired(slot))
    return Effect.map(Effect.scope, (scope) => Fiber.runIn(this.supervisor.fork("lifetime", expiry), scope))
  }
}
