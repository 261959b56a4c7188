/**
 * Bounds the tasks that this process has started and that are still kept, for each principal and for all together.
 * Callers without a principal count as one. Only a task whose outcome a client has been given makes way for another.
 */
import { Effect, Iterable } from "effect"
import type { HostError } from "../../HostError.ts"
import { INLINE_BYTES, type TaskStore } from "./taskStore.ts"

const MIB = 1024 * 1024
const PER_PRINCIPAL = { tasks: 1000, bytes: 64 * MIB }
const IN_ALL = { tasks: 100_000, bytes: 1024 * MIB }
/** How many ended tasks are looked up in the store, before a newcomer is refused. */
const MAX_LOOKUPS = 32

/** A task, as it counts against the limits. */
export interface CountedTask {
  readonly key: string
  readonly principal: string | undefined
  readonly expiresAt: number
  bytes: number
}

/** The tasks of one principal, or of all. */
class Usage {
  readonly running = new Set<CountedTask>()
  /** In the order in which they are asked to make way. */
  readonly ended = new Set<CountedTask>()
  bytes = 0
  private readonly limits: typeof PER_PRINCIPAL

  constructor(limits: typeof PER_PRINCIPAL) {
    this.limits = limits
  }

  get size(): number {
    return this.running.size + this.ended.size
  }

  fits(tasks: number, bytes: number): boolean {
    return this.size + tasks <= this.limits.tasks && this.bytes + bytes <= this.limits.bytes
  }
}

export class Allowance {
  private readonly store: TaskStore
  private readonly maxRunning: { readonly inAll: number; readonly perPrincipal: number }
  private readonly all = new Usage(IN_ALL)
  private readonly byPrincipal = new Map<string | undefined, Usage>()

  constructor(store: TaskStore, maxRunning: Allowance["maxRunning"]) {
    this.store = store
    this.maxRunning = maxRunning
  }

  /** Counts a new task, if there is room for it and for a small result. */
  admit(entry: CountedTask): Effect.Effect<boolean, HostError> {
    const { inAll, perPrincipal } = this.maxRunning
    const { principal } = entry
    const mayRun = (): boolean =>
      this.all.running.size < inAll && (principal === undefined || this.usageOf(entry).running.size < perPrincipal)
    return Effect.suspend(() => {
      if (!mayRun()) return Effect.succeed(false)
      return this.withRoom(entry, 1, INLINE_BYTES, () => {
        if (!mayRun()) return false
        this.byPrincipal.set(principal, this.usageOf(entry))
        for (const usage of this.usagesOf(entry)) usage.running.add(entry)
        return true
      })
    })
  }

  /** Counts the bytes of a running task's result, if it is small or there is room for it. It is safe to repeat. */
  charge(entry: CountedTask, bytes: number): Effect.Effect<boolean, HostError> {
    return Effect.suspend(() => {
      if (entry.bytes > 0) return Effect.succeed(true)
      const take = (): boolean => {
        entry.bytes = bytes
        for (const usage of this.usagesOf(entry)) usage.bytes += bytes
        return true
      }
      return bytes <= INLINE_BYTES ? Effect.succeed(take()) : this.withRoom(entry, 0, bytes, take)
    })
  }

  markEnded(entry: CountedTask): void {
    for (const usage of this.usagesOf(entry)) if (usage.running.delete(entry)) usage.ended.add(entry)
  }

  release(entry: CountedTask): void {
    for (const usage of this.usagesOf(entry)) {
      if (usage.running.delete(entry) || usage.ended.delete(entry)) usage.bytes -= entry.bytes
    }
    if (this.usageOf(entry).size === 0) this.byPrincipal.delete(entry.principal)
  }

  releaseExpired(): void {
    const now = this.store.now()
    for (const entry of this.all.ended) if (entry.expiresAt <= now) this.release(entry)
  }

  private usageOf({ principal }: CountedTask): Usage {
    return this.byPrincipal.get(principal) ?? new Usage(PER_PRINCIPAL)
  }

  private usagesOf(entry: CountedTask): ReadonlyArray<Usage> {
    return [this.usageOf(entry), this.all]
  }

  /** Calls `take` in the same step in which the room was found. */
  private withRoom(
    entry: CountedTask,
    tasks: number,
    bytes: number,
    take: () => boolean
  ): Effect.Effect<boolean, HostError> {
    return Effect.gen({ self: this }, function* () {
      for (let misses = 0; misses < MAX_LOOKUPS; ) {
        const full = this.usagesOf(entry).find((usage) => !usage.fits(tasks, bytes))
        if (!full) return take()
        const lacksBytes = !full.fits(0, bytes)
        const [oldest] = Iterable.filter(full.ended, (other) => !lacksBytes || other.bytes > 0)
        if (!oldest) break
        // It goes to the back, so that concurrent and later callers look up other tasks first.
        full.ended.delete(oldest)
        full.ended.add(oldest)
        const record = yield* this.store.read(oldest.key)
        if (record?.collected) yield* this.store.remove(oldest.key, record.parts)
        if (!record || record.collected) this.release(oldest)
        else misses++
      }
      return false
    })
  }
}
