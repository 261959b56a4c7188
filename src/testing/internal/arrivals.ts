import { Effect } from "effect"
import type { RequestRecord } from "../types.ts"
import type { FakeResponse } from "./response.ts"

export interface Arrival {
  readonly record: RequestRecord
  /** Whether it is meant where no method is named: it is a call, and no handshake, stream or notification. */
  readonly isDefaultTarget: boolean
  readonly response: FakeResponse
}

export const isMeant = (method: string | undefined, { record, isDefaultTarget }: Arrival): boolean =>
  method === undefined ? isDefaultTarget : method === record.method

/** Hands each request to at most one `nextRequest`. A request that nobody waited for is kept while it is unanswered. */
export class Arrivals {
  private readonly untaken = new Set<Arrival>()
  private readonly waiters = new Set<(arrival: Arrival) => boolean>()

  add(arrival: Arrival): void {
    for (const take of this.waiters) if (take(arrival)) return
    if (arrival.response.isOpen) this.untaken.add(arrival)
  }

  next(method: string | undefined): Effect.Effect<RequestRecord> {
    const arrived = Effect.callback<Arrival>((resume) => {
      const take = (arrival: Arrival): boolean => {
        if (!isMeant(method, arrival)) return false
        this.waiters.delete(take)
        this.untaken.delete(arrival)
        resume(Effect.succeed(arrival))
        return true
      }
      for (const arrival of this.untaken) {
        if (!arrival.response.isOpen) this.untaken.delete(arrival)
        else if (take(arrival)) return
      }
      this.waiters.add(take)
      return Effect.sync(() => this.waiters.delete(take))
    })
    // A request arrives in the middle of its sender's step. The yield lets the sender finish that, and start its timers.
    return Effect.flatMap(arrived, ({ record }) => Effect.map(Effect.yieldNow, () => ({ ...record })))
  }
}
