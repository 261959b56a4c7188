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

/** One task's share. */
export interface Entry {
  readonly key: string
  readonly principal: string | undefined
  readonly expiresAt: number
  bytes: number
}

class Account {
  readonly running = new Set<Entry>()
  /** In the order in which they are asked to make way. */
  readonly ended = new Set<Entry>()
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
  private readonly all = new Account(IN_ALL)
  private readonly byPrincipal = new Map<string | undefined, Account>()

  constructor(store: TaskStore, maxRunning: Allowance["maxRunning"]) {
    this.store = store
    this.maxRunning = maxRunning
  }

  /** Counts a new task, if there is room for it and for a small result. */
  admit(entry: Entry): Effect.Effect<boolean, HostError> {
    const { inAll, perPrincipal } = this.maxRunning
    const { principal } = entry
    const mayRun = (): boolean =>
      this.all.running.size < inAll && (principal === undefined || this.accountOf(entry).running.size < perPrincipal)
    return Effect.suspend(() => {
      if (!mayRun()) return Effect.succeed(false)
      return this.withRoom(entry, 1, INLINE_BYTES, () => {
        if (!mayRun()) return false
        this.byPrincipal.set(principal, this.accountOf(entry))
        for (const account of this.accountsOf(entry)) account.running.add(entry)
        return true
      })
    })
  }

  /** Counts the bytes of a running task's result, if it is small or there is room for it. It is safe to repeat. */
  charge(entry: Entry, bytes: number): Effect.Effect<boolean, HostError> {
    return Effect.suspend(() => {
      if (entry.bytes > 0) return Effect.succeed(true)
      const take = (): boolean => {
        entry.bytes = bytes
        for (const account of this.accountsOf(entry)) account.bytes += bytes
        return true
      }
      return bytes <= INLINE_BYTES ? Effect.succeed(take()) : this.withRoom(entry, 0, bytes, take)
    })
  }

  markEnded(entry: Entry): void {
    for (const account of this.accountsOf(entry)) if (account.running.delete(entry)) account.ended.add(entry)
  }

  release(entry: Entry): void {
    for (const account of this.accountsOf(entry)) {
      if (account.running.delete(entry) || account.ended.delete(entry)) account.bytes -= entry.bytes
    }
    if (this.accountOf(entry).size === 0) this.byPrincipal.delete(entry.principal)
  }

  releaseExpired(): void {
    const now = this.store.now()
    for (const entry of this.all.ended) if (entry.expiresAt <= now) this.release(entry)
  }

  private accountOf({ principal }: Entry): Account {
    return this.byPrincipal.get(principal) ?? new Account(PER_PRINCIPAL)
  }

  private accountsOf(entry: Entry): ReadonlyArray<Account> {
    return [this.accountOf(entry), this.all]
  }

  /** Calls `take` in the same step in which the room was found. */
  private withRoom(entry: Entry, tasks: number, bytes: number, take: () => boolean): Effect.Effect<boolean, HostError> {
    return Effect.gen({ self: this }, function* () {
      for (let misses = 0; misses < MAX_LOOKUPS; ) {
        const full = this.accountsOf(entry).find((account) => !account.fits(tasks, bytes))
        if (!full) return take()
        const lacksBytes = !full.fits(0, bytes)
        const [oldest] = Iterable.filter(full.ended, (other) => !lacksBytes || other.bytes > 0)
        if (!oldest) break
        // It goes to the back, so that neither a caller beside this one nor the next looks at it again soon.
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
