/** Whether the server is up, from what calls and opens have met. */
import type { Clock } from "effect"
import type { SessionError } from "../../transport/Failures.ts"
import type { PoolHealth } from "../PoolService.ts"

/** With these a gateway says that it cannot reach the server. */
const GATEWAY_FAILURES: ReadonlySet<number | undefined> = new Set([502, 503, 504])

/** What a failure shows of the server. One that may be a single tool's, or the pool's own, shows nothing. */
const statusAfter = (error: SessionError, isOpening: boolean): "up" | "down" | undefined => {
  switch (error._tag) {
    case "Unavailable":
      return error.reason === "store" ? undefined : error.reason === "rate-limited" ? "up" : "down"
    case "OutcomeUnknown":
      return GATEWAY_FAILURES.has(error.status) ? "down" : undefined
    case "RequestError":
      if (error.reason === "identity" || error.reason === "arguments" || error.reason === "too-large") return undefined
      return isOpening ? "down" : "up"
    case "ToolError":
    case "InvalidResult":
    case "Unauthorized":
      return "up"
    default:
      return undefined
  }
}

export class Health {
  private readonly clock: Clock.Clock
  private latest: PoolHealth

  constructor(clock: Clock.Clock) {
    this.clock = clock
    this.latest = { status: "unknown", since: clock.currentTimeMillisUnsafe() }
  }

  get current(): PoolHealth {
    return { ...this.latest }
  }

  noteAnswer(): void {
    if (this.latest.status !== "up") this.latest = { status: "up", since: this.clock.currentTimeMillisUnsafe() }
  }

  noteFailure(error: SessionError, isOpening: boolean): void {
    const status = statusAfter(error, isOpening)
    if (status === "up") this.noteAnswer()
    if (status !== "down") return
    const since = this.latest.status === "down" ? this.latest.since : this.clock.currentTimeMillisUnsafe()
    this.latest = { status, since, error }
  }
}
