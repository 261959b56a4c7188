import { Effect } from "effect"
import { TestClock } from "effect/testing"
import { settle } from "./app.ts"

/** Moves the `TestClock`, and lets promises run before and after. */
export const pass = (time: Parameters<typeof TestClock.adjust>[0]): Effect.Effect<void> =>
  settle.pipe(Effect.andThen(TestClock.adjust(time)), Effect.andThen(settle))
