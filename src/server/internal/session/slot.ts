import type { CloseReason, Generation, Leases } from "../../../core/internal/lease/leases.ts"

/** One of the host's `capacity` places. It is given up once it is retired and its last borrower has left. */
export interface Slot {
  /** Set once it is retired. */
  readonly reason: CloseReason | undefined
  /** Borrows it until the result is called. Gives nothing while it opens or closes. */
  readonly retain: () => (() => void) | undefined
  readonly retire: (reason: CloseReason) => void
}

/** The slot of a session that can be found again by its id, and can fall idle. */
export const leasedSlot = <A, E>(leases: Leases<string, A, E>, generation: Generation<string>): Slot => ({
  get reason() {
    return generation.reason
  },
  retain: () => leases.retain(generation),
  retire: (reason) => leases.invalidate(generation.key, generation.generation, reason)
})
