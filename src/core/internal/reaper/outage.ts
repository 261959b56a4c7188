import { backoff } from "../backoff.ts"

/** The wait before a failed delete is tried again. */
export const delayAfter = (failures: number): number => backoff(failures, 10_000)

/** How many different ids must fail in a row before the fault is blamed on the service. */
const STREAK = 5

/**
 * Tells an outage of the service behind `delete` from ids that fail by themselves. Only an id's first failure counts:
 * an id that keeps failing while others succeed is at fault itself, and must not slow the rest.
 */
export class Outage {
  private streak = 0
  private probes = 0

  get isOn(): boolean {
    return this.streak >= STREAK
  }

  /** How long to wait before the next probe. */
  nextDelay(): number {
    return delayAfter(++this.probes)
  }

  succeeded(): void {
    this.streak = 0
    this.probes = 0
  }

  /** `failures` counts this one. True if it is the one that starts an outage. */
  failed(failures: number): boolean {
    return failures === 1 && ++this.streak === STREAK
  }
}
