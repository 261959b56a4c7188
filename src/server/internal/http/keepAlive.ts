import { Effect, Latch } from "effect"
import type { Supervisor } from "../../../core/internal/supervisor.ts"

/** Often enough for the idle timeouts of proxies, which start at 30 seconds. */
const INTERVAL = 10_000

/** One timer for all open responses. It stops while there are none, so that the process can exit. */
export class KeepAlive {
  private readonly ticks = new Set<() => void>()
  private readonly isNeeded = Latch.makeUnsafe(false)

  constructor(supervisor: Supervisor) {
    const tickAll = Effect.map(this.isNeeded.whenOpen(Effect.sleep(INTERVAL)), () => {
      for (const tick of this.ticks) tick()
      if (this.ticks.size === 0) this.isNeeded.closeUnsafe()
    })
    supervisor.loop("keep-alive", Effect.forever(tickAll))
  }

  add(tick: () => void): void {
    this.ticks.add(tick)
    this.isNeeded.openUnsafe()
  }

  delete(tick: () => void): void {
    this.ticks.delete(tick)
  }
}
