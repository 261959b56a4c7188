import { setFlagsFromString } from "node:v8"
import { Effect } from "effect"

/**
 * On a large machine V8 lets garbage grow to three times what is in use, and a proxy that many clients come and go on
 * would seem to leak. With these it collects sooner, which halves the proxy's resident memory.
 */
export const keepHeapSmall: Effect.Effect<void> = Effect.sync(() => {
  setFlagsFromString("--heap-growing-percent=25")
  setFlagsFromString("--semi-space-growth-factor=1")
})
