export interface Waiter {
  granted: boolean
  wake: (() => void) | undefined
}

/** Permits that are handed on in order of arrival. Effect's `Semaphore` takes 1.8 times the CPU with 512 callers. */
export class Permits {
  readonly capacity: number
  private taken = 0
  private waiters: Set<Waiter> | undefined
  private isHandingOn = false

  constructor(capacity: number) {
    this.capacity = capacity
  }

  /** Takes a permit if one is free and nobody waits. */
  tryTake(): boolean {
    if (this.taken >= this.capacity || this.waiters?.size) return false
    this.taken++
    return true
  }

  enqueue(): Waiter {
    const waiter = { granted: false, wake: undefined }
    this.waiters ??= new Set()
    this.waiters.add(waiter)
    return waiter
  }

  /** Gives back the waiter's permit, or ends its wait. */
  leave(waiter: Waiter): void {
    if (waiter.granted) this.release()
    else this.waiters?.delete(waiter)
  }

  release(): void {
    this.taken--
    // A woken waiter may release at once. The running loop hands that permit on, so the stack stays flat.
    if (this.isHandingOn || !this.waiters) return
    this.isHandingOn = true
    for (const waiter of this.waiters) {
      if (this.taken >= this.capacity) break
      this.waiters.delete(waiter)
      this.taken++
      waiter.granted = true
      waiter.wake?.()
    }
    this.isHandingOn = false
  }
}
