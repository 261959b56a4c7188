import { Effect, type Fiber } from "effect"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { HostError } from "../../HostError.ts"
import type { Ledger } from "./ledger.ts"
import type { Row } from "./row.ts"

/** Use that ends within this share of the time to live after the last extension is not worth another. */
const SLACK = 0.01

/**
 * Keeps a durable record's deadline one time to live after its last use here. It beats while a call runs and until
 * the store has heard of the last one, so neither a long call nor use during an outage looks like idleness.
 */
export class Heartbeat {
  private readonly supervisor: Supervisor
  private readonly row: Row
  private readonly timeToLive: number
  private readonly interval: number
  private readonly onLost: () => void
  private calls = 0
  private lastUse = -Infinity
  /** The latest use that the store knows of. */
  private reported = -Infinity
  private beating: Fiber.Fiber<void, HostError> | undefined
  private stopped = false

  constructor({ supervisor, settings }: Ledger, row: Row, timeToLive: number, onLost: () => void) {
    this.supervisor = supervisor
    this.row = row
    this.timeToLive = timeToLive
    this.interval = Math.min(timeToLive, settings.reaper.holdTimeToLive) / 3
    this.onLost = onLost
  }

  /** Reports use now. Fails only if the record is gone. */
  get check(): Effect.Effect<void, HostError> {
    return Effect.suspend(() => this.report(this.now))
  }

  enter(): void {
    this.calls++
    if (!this.stopped) this.beating ??= this.supervisor.fork("session", this.beat())
  }

  leave(): void {
    this.calls--
    this.lastUse = this.now
  }

  stop(): void {
    if (!this.stopped) this.beating?.interruptUnsafe()
    this.stopped = true
  }

  private get now(): number {
    return this.supervisor.clock.currentTimeMillisUnsafe()
  }

  private report(use: number): Effect.Effect<void, HostError> {
    return Effect.matchEffect(this.row.extend(this.timeToLive - (this.now - use)), {
      onSuccess: () =>
        Effect.sync(() => {
          this.reported = Math.max(this.reported, use)
        }),
      onFailure: (error) => {
        if (error.reason !== "gone") return Effect.void
        this.stopped = true
        this.onLost()
        return Effect.fail(error)
      }
    })
  }

  private beat(): Effect.Effect<void, HostError> {
    return Effect.gen({ self: this }, function* () {
      while (true) {
        yield* Effect.sleep(this.interval)
        const use = this.calls > 0 ? this.now : this.lastUse
        const isNews = use - this.reported > SLACK * this.timeToLive && this.now - use < this.timeToLive
        if (this.stopped || (this.calls === 0 && !isNews)) break
        yield* this.report(use)
      }
      this.beating = undefined
    })
  }
}
