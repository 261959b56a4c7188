import { Effect } from "effect"
import { always } from "../always.ts"
import { Permits } from "../limits/permits.ts"
import { withPermit } from "../limits/withPermit.ts"
import type { Supervisor } from "../supervisor.ts"

const MAX_HELPERS = 4096
/** With this many orphans waiting for a permit, `delete` is the limit, and another helper would only take memory. */
const MAX_AWAITING_PERMIT = 128
/** An orphan that takes this long from the queue to its delete shows that the store or `delete` is at its limit. */
const MAX_LEAD = 1000

/**
 * Lets the reaper keep up with any number of callers. `concurrency` bounds the deletes, but around each delete a worker
 * waits for the store and the event loop, just as every caller does. A fixed number of workers would thus fall behind
 * a greater number of callers, however quick `delete` is. So while orphans queue and deletes have room, each success
 * adds a helper.
 */
export class Pace {
  private readonly deletes: Permits
  private readonly supervisor: Supervisor
  private helpers = 0
  /** The deletes that have a permit or wait for one. */
  private begun = 0
  private hasRoom = true

  constructor(concurrency: number, supervisor: Supervisor) {
    this.deletes = new Permits(concurrency)
    this.supervisor = supervisor
  }

  /** Runs `deletion` among at most `concurrency`. Its orphan left the queue at `takenAt`. */
  withPermit<A, E>(takenAt: number, deletion: Effect.Effect<A, E>): Effect.Effect<A, E> {
    const measured = Effect.suspend(() => {
      this.hasRoom = this.supervisor.clock.currentTimeMillisUnsafe() - takenAt < MAX_LEAD
      return deletion
    })
    return Effect.uninterruptibleMask((restore) => {
      this.begun++
      return always(restore(withPermit(this.deletes, measured)), () => this.begun--)
    })
  }

  /** Adds a helper if there is room. It takes one orphan a turn of the event loop, for as long as `next` gives one. */
  addHelper(next: () => Effect.Effect<void> | undefined): void {
    const awaitingPermit = this.begun - this.deletes.capacity
    if (!this.hasRoom || this.helpers >= MAX_HELPERS || awaitingPermit >= MAX_AWAITING_PERMIT) return
    this.helpers++
    const help: Effect.Effect<void> = Effect.flatMap(Effect.yieldNow, () => {
      const work = this.hasRoom ? next() : undefined
      return work ? Effect.andThen(work, help) : Effect.void
    })
    this.supervisor.fork("reaper helper", help).addObserver(() => this.helpers--)
  }
}
