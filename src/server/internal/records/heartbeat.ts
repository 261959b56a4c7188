import { Effect, type Fiber, Result } from "effect"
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
export interface Heartbeat {
  /** Reports use now. Fails if the record is gone, or the store is away. */
  readonly reportNow: Effect.Effect<void, HostError>
  /** Notes that another write has told the store of the use at `usedAt`, so the heartbeat need not. */
  readonly noteReported: (usedAt: number) => void
  readonly setBusy: (isBusy: boolean) => void
  readonly stop: () => void
}

/** `onLost` is called if the record turns out to have ended on another replica. */
export const makeHeartbeat = (
  record: StoredRecord,
  holdTimeToLive: number,
  supervisor: Supervisor,
  onLost: () => void
): Heartbeat => {
  const { timeToLive } = record.policy
  const now = (): number => supervisor.clock.currentTimeMillisUnsafe()
  /** When the session fell idle, or `Infinity` while it is busy. */
  let busyUntil = -Infinity
  /** The latest use that the store knows of. */
  let reported = -Infinity
  let beating: Fiber.Fiber<void> | undefined
  let isStopped = false

  const noteReported = (usedAt: number): void => {
    reported = Math.max(reported, usedAt)
  }

  const report = Effect.fnUntraced(function* (usedAt: number) {
    const extended = yield* Effect.result(record.extend(usedAt))
    if (Result.isFailure(extended)) {
      if (extended.failure.reason === "gone") {
        isStopped = true
        onLost()
      }
      return yield* extended.failure
    }
    noteReported(usedAt)
  })

  const beat = Effect.gen(function* () {
    while (true) {
      yield* Effect.sleep(Math.min(timeToLive, holdTimeToLive) / 3)
      const isBusy = busyUntil === Infinity
      const usedAt = isBusy ? now() : busyUntil
      const isNews = usedAt - reported > SLACK * timeToLive && now() - usedAt < timeToLive
      if (isStopped || !(isBusy || isNews)) break
      yield* Effect.ignore(report(usedAt))
    }
    beating = undefined
  })

  return {
    reportNow: Effect.suspend(() => report(now())),
    noteReported,
    setBusy: (isBusy) => {
      busyUntil = isBusy ? Infinity : now()
      if (isBusy && !isStopped) beating ??= supervisor.loop("heartbeat", beat)
    },
    stop: () => {
      if (!isStopped) beating?.interruptUnsafe()
      isStopped = true
    }
  }
}
