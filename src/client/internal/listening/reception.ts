import { Effect } from "effect"
import type { SessionError } from "../../../transport/Failures.ts"

/** Whether a stream can be heard, for those who must know of every gap. */
export class Reception {
  /** `down`: it is to be tried again. `over`: it is not. */
  state: "connecting" | "open" | "down" | "over" = "connecting"
  /** How often it has opened. */
  opens = 0
  /** Why it is over, if the server refused it. */
  error: SessionError | undefined
  /** How many readers want what it carries. For their sake, expired credentials are refreshed. */
  readers = 0
  private waiters: Set<() => void> | undefined

  moveTo(state: Reception["state"], error?: SessionError): void {
    this.state = state
    this.error = error
    if (state === "open") this.opens++
    for (const check of [...(this.waiters ?? [])]) check()
    if (this.waiters?.size === 0) this.waiters = undefined
  }

  until(isReached: () => boolean): Effect.Effect<void> {
    return Effect.callback((resume) => {
      if (isReached()) return resume(Effect.void)
      const check = (): void => void (isReached() && this.waiters?.delete(check) && resume(Effect.void))
      this.waiters ??= new Set()
      this.waiters.add(check)
      return Effect.sync(() => this.waiters?.delete(check))
    })
  }
}
