import { Effect, type Fiber } from "effect"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { HostError } from "../../HostError.ts"
import type { StoredRecord } from "./storedRecord.ts"

/** Use that ends within this share of the time to live after the last extension is not worth another. */
const SLACK = 0.01

/**
 * Keeps the deadline of a durable record one time to live after its last use in this process. It beats while the
 * session is busy, and then until the store has heard of the last use. So neither a long call nor use during an outage
 * of the store looks like idleness.
 */
export class Heartbeat {
  private readonly record: StoredRecord
  private readonly interval: number
  private readonly supervisor: Supervisor
  private readonly onLost: () => void
  /** When the session fell idle, or `Infinity` while it is busy. */
  private busyUntil = -Infinity
  /** The latest use that the store knows of. */
  private reported = -Infinity
  private beating: Fiber.Fiber<void, HostError> | undefined
  private isStopped = false

  /** `onLost` is called if the record turns out to have ended on another replica. */
  constructor(record: StoredRecord, holdTimeToLive: number, supervisor: Supervisor, onLost: () => void) {
    this.record = record
    this.interval = Math.min(record.timeToLive, holdTimeToLive) / 3
    this.supervisor = supervisor
    this.onLost = onLost
  }

  /** Reports use now. Fails only if the record is gone. */
  get reportNow(): Effect.Effect<void, HostError> {
    return Effect.suspend(() => this.report(this.now))
  }

  setBusy(isBusy: boolean): void {
    this.busyUntil = isBusy ? Infinity : this.now
    if (isBusy && !this.isStopped) this.beating ??= this.supervisor.loop("heartbeat", this.beat())
  }

  stop(): void {
    if (!this.isStopped) this.beating?.interruptUnsafe()
    this.isStopped = true
  }

  private get now(): number {
    return this.supervisor.clock.currentTimeMillisUnsafe()
  }

  private report(usedAt: number): Effect.Effect<void, HostError> {
    return Effect.matchEffect(this.record.extend(this.record.timeToLive - (this.now - usedAt)), {
      onSuccess: () =>
        Effect.sync(() => {
          this.reported = Math.max(this.reported, usedAt)
        }),
      onFailure: (error) => {
        if (error.reason !== "gone") return Effect.void
        this.isStopped = true
        this.onLost()
        return Effect.fail(error)
      }
    })
  }

  private beat(): Effect.Effect<void, HostError> {
    const { timeToLive } = this.record
    return Effect.gen({ self: this }, function* () {
      while (true) {
        yield* Effect.sleep(this.interval)
        const isBusy = this.busyUntil === Infinity
        const usedAt = isBusy ? this.now : this.busyUntil
        const isNews = usedAt - this.reported > SLACK * timeToLive && this.now - usedAt < timeToLive
        if (this.isStopped || !(isBusy || isNews)) break
        yield* this.report(usedAt)
      }
      this.beating = undefined
    })
  }
}
