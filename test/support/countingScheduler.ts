import { type Fiber, Scheduler } from "effect"

/** Counts the steps of the fibers that run on it. */
export class CountingScheduler extends Scheduler.MixedScheduler {
  steps = 0

  override shouldYield(fiber: Fiber.Fiber<unknown, unknown>): boolean {
    this.steps++
    return super.shouldYield(fiber)
  }
}
