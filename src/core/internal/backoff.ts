import { Effect, Random } from "effect"

/** The wait after this many failures in a row: `first` after one, and twice as long after each further one, up to `max`. */
export const backoff = (failures: number, max: number, first = 100): number =>
  failures < 1 ? 0 : Math.min(first * 2 ** (failures - 1), max)

/** A random share of `delay`, from `least` to all of it, so that callers who failed together do not retry together. */
export const jitter = (delay: number, least = 0.5): Effect.Effect<number> =>
  Effect.map(Random.nextBetween(least, 1), (share) => Math.round(delay * share))
