/** A number of places, each holding a process that can be restarted or crashed. */
import { Effect, Exit, Fiber, Scope } from "effect"
import { isGone, type Process } from "./history.ts"
import type { World } from "./world.ts"

/** Generous, since a host goes on for as long as its reaper gets anywhere. */
const SHUTDOWN_LIMIT = { pool: 20_000, host: 120_000 }

export interface Member<A> {
  readonly process: Process
  readonly service: A
  /** Called once, when the process crashes or exits. */
  readonly onGone: Set<() => void>
}

export type Start<A> = (life: Omit<Member<A>, "service">) => Effect.Effect<A, unknown, Scope.Scope>

export class Fleet<A> {
  /** The latest process of each place. It may be gone. */
  readonly members: Array<Member<A> & { readonly scope: Scope.Closeable }> = []
  private readonly world: World
  private readonly kind: "host" | "pool"
  private readonly make: Start<A>
  private readonly shutdowns: Array<Fiber.Fiber<void>> = []

  constructor(world: World, kind: "host" | "pool", make: Start<A>) {
    this.world = world
    this.kind = kind
    this.make = make
  }

  /** Without a place, the fleet grows by one. */
  start(place?: number): Effect.Effect<void> {
    return Effect.gen({ self: this }, function* () {
      const life = { process: this.world.spawn(this.kind), onGone: new Set<() => void>() }
      const scope = yield* Scope.make()
      const service = yield* this.make(life).pipe(
        Scope.provide(scope),
        Effect.provide(this.world.loggerOf(life.process)),
        Effect.orDie
      )
      this.members[place ?? this.members.length] = { ...life, service, scope }
    })
  }

  /** The successor may come up while its predecessor still drains. */
  restart(place: number, how: "crash" | "restart", downtime: number): Effect.Effect<void> {
    return Effect.suspend(() =>
      this.stop(place, how === "crash") ? Effect.delay(this.start(place), downtime) : Effect.void
    )
  }

  readonly shutdown: Effect.Effect<void> = Effect.suspend(() => {
    for (const place of this.members.keys()) this.stop(place, false)
    return Effect.asVoid(Fiber.awaitAll(this.shutdowns))
  })

  /** A crashed process is cut off first, and then shut down where nobody sees it, to be rid of its fibers. */
  private stop(place: number, crash: boolean): boolean {
    const { world, kind } = this
    const { process, scope, onGone } = this.members[place]!
    if (process.state !== "up") return false
    const leave = (state: "crashed" | "exited"): void => {
      if (isGone(process)) return
      process.state = state
      world.note(`${process.name} has ${state}`, `${kind} ${state}`)
      for (const listener of [...onGone]) listener()
    }
    if (crash) leave("crashed")
    else {
      process.state = "stopping"
      world.note(`${process.name} shuts down`)
    }
    const closed = world.within(`the shutdown of ${process.name}`, SHUTDOWN_LIMIT[kind], Scope.close(scope, Exit.void))
    this.shutdowns.push(world.timeline.fork(Effect.map(closed, () => leave("exited"))))
    return true
  }
}
