/**
 * A hub's pools, by their servers' keys. A pool is made on its first use. The operator's last until a reload removes
 * them. A user's is shut down once it has been unused for a while, or sooner if many others are, so that the hub's
 * memory follows its sessions and not its users.
 */
import { Effect, Fiber } from "effect"
import type { PoolClosed } from "../../core/Errors.ts"
import { Chain, type Link } from "../../core/internal/limits/chain.ts"
import type { Timer } from "../../core/internal/timers.ts"
import { shutDown } from "./refusals.ts"
import type { Server } from "./server.ts"
import { memoryOf, ServerPool, type ServerPoolParts } from "./serverPool.ts"

const MAX_UNUSED = 500

interface Slot extends Link<Slot> {
  readonly key: string
  making: Fiber.Fiber<ServerPool> | undefined
  pool: ServerPool | undefined
  /** Runs exactly while the slot is in `unused`. */
  expiry: Timer | undefined
}

export class Pools {
  isShutdown = false
  private readonly parts: ServerPoolParts
  private readonly slots = new Map<string, Slot>()
  private readonly unused = new Chain<Slot>()
  /** Those that have left `slots`, and still have sessions to drain. */
  private readonly closing = new Map<Slot, Fiber.Fiber<void>>()
  private kept: ReadonlySet<string> = new Set()

  constructor(parts: ServerPoolParts) {
    this.parts = parts
  }

  /** Every pool that there is, draining ones included. */
  get all(): ReadonlyArray<ServerPool> {
    return [...this.slots.values(), ...this.closing.keys()].flatMap(({ pool }) => pool ?? [])
  }

  peek({ key }: Server): ServerPool | undefined {
    return this.slots.get(key)?.pool
  }

  /** Runs `work` with the server's pool, which counts as used meanwhile. */
  use<A, E, R>(
    server: Server,
    work: (pool: ServerPool) => Effect.Effect<A, E, R>
  ): Effect.Effect<A, E | PoolClosed, R> {
    return Effect.suspend((): Effect.Effect<A, E | PoolClosed, R> => {
      if (this.isShutdown) return Effect.fail(shutDown(this.parts.settings.name))
      const { pool, making } = this.slots.get(server.key) ?? this.add(server)
      if (pool) return pool.during(Effect.suspend(() => work(pool)))
      return Effect.flatMap(Fiber.join(making as Fiber.Fiber<ServerPool>), () => this.use(server, work))
    })
  }

  /** Makes these the operator's pools. Those that were before, and are not among them, drain. */
  keep(servers: ReadonlyArray<Server>): void {
    const before = this.kept
    this.kept = new Set(servers.map(({ key }) => key))
    for (const key of before) if (!this.kept.has(key)) this.remove(this.slots.get(key))
    for (const server of servers) this.review(this.slots.get(server.key) ?? this.add(server))
  }

  readonly shutdown: Effect.Effect<unknown> = Effect.suspend(() => {
    this.isShutdown = true
    for (const slot of [...this.slots.values()]) this.remove(slot)
    return Fiber.awaitAll([...this.closing.values()])
  })

  private add(server: Server): Slot {
    const { key } = server
    const slot: Slot = {
      key,
      making: undefined,
      pool: undefined,
      expiry: undefined,
      older: undefined,
      newer: undefined
    }
    this.slots.set(key, slot)
    const made = Effect.map(
      ServerPool.make(this.parts, server, () => this.review(slot)),
      (pool) => {
        slot.pool = pool
        this.review(slot)
        return pool
      }
    )
    slot.making = this.parts.supervisor.fork("pool", made)
    return slot
  }

  /** Puts the slot into `unused`, or takes it out. */
  private review(slot: Slot): void {
    const { timers, settings } = this.parts
    const isUnused = slot.pool?.isUnused === true && !this.kept.has(slot.key) && this.slots.get(slot.key) === slot
    if (isUnused === (slot.expiry !== undefined)) return
    timers.clear(slot.expiry)
    slot.expiry = isUnused ? timers.after(memoryOf(settings), () => this.remove(slot)) : undefined
    if (isUnused) this.unused.add(slot)
    else this.unused.delete(slot)
    if (this.unused.size > MAX_UNUSED) this.remove(this.unused.oldest)
  }

  private remove(slot: Slot | undefined): void {
    if (!slot?.making) return
    this.slots.delete(slot.key)
    this.review(slot)
    const closed = Effect.flatMap(Fiber.join(slot.making), (pool) => pool.shutdown)
    const fiber = this.parts.supervisor.fork("pool shutdown", closed)
    this.closing.set(slot, fiber)
    fiber.addObserver(() => this.closing.delete(slot))
  }
}
