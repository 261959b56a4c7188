import { Effect, Fiber } from "effect"
import { recordPrefixOf } from "../retention/savedSession.ts"

/** The work of logouts that is under way. An open waits for a removal of its record, or it would resume what is being closed. */
export class RunningLogouts {
  /** By the prefix of the record ids that they remove. */
  private readonly running = new Map<string | undefined, Set<Fiber.Fiber<unknown, unknown>>>()

  /** Shutdown waits for this. */
  readonly finished: Effect.Effect<unknown> = Effect.suspend(() => this.awaitAll([...this.running.keys()]))

  /** `prefix` is empty, a principal's `recordPrefixOf`, or a whole id. Without one, no open waits for the fiber. */
  add<A, E>(fiber: Fiber.Fiber<A, E>, prefix?: string): Fiber.Fiber<A, E> {
    const fibers = this.running.get(prefix) ?? new Set()
    this.running.set(prefix, fibers.add(fiber))
    fiber.addObserver(() => fibers.delete(fiber) && fibers.size === 0 && this.running.delete(prefix))
    return fiber
  }

  settled(principal: string | undefined, id: string): Effect.Effect<unknown> {
    return this.awaitAll(["", recordPrefixOf(principal), id])
  }

  private awaitAll(prefixes: ReadonlyArray<string | undefined>): Effect.Effect<unknown> {
    return Fiber.awaitAll(prefixes.flatMap((prefix) => [...(this.running.get(prefix) ?? [])]))
  }
}
