/** 100 ms after the first failure, doubling up to 10 s. */
export const delayAfter = (failures: number): number => Math.min(100 * 2 ** (failures - 1), 10_000)

/** How many different ids must fail in a row before the fault is put down to the service. */
const STREAK = 5

/**
 * Tells an outage from ids that fail alone. Only an id's first failure counts: one that goes on failing after another
 * has succeeded is the fault itself, and must not slow the rest.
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
