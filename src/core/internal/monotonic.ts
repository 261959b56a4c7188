import type { Clock } from "effect"

/** Milliseconds since an arbitrary moment. Unlike the wall clock, it never steps back. */
export const monotonicMillis = (clock: Clock.Clock): number => Number(clock.monotonicTimeNanosUnsafe()) / 1e6
