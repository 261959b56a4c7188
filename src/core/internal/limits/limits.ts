import { OpenPermits } from "./openPermits.ts"
import { Permits } from "./permits.ts"
import { type Placement, Places } from "./places.ts"

const MAX_CONCURRENT_OPENS = 64

/** Places for sessions, and permits for calls and opens. They know nothing of any one pool, so several can share them. */
export interface Limits {
  readonly places: Placement
  readonly permits: Permits
  /** Taken after `permits`, by the calls of several pools. */
  readonly sharedPermits?: Permits | undefined
  readonly opens: OpenPermits
}

interface Sizes {
  readonly capacity: number
  readonly maxConcurrency: number
  readonly perPrincipal?: { readonly sessions: number; readonly concurrency: number }
}

export const makeLimits = ({ capacity, maxConcurrency, perPrincipal }: Sizes): Limits => ({
  places: new Places(capacity, perPrincipal?.sessions),
  permits: new Permits(maxConcurrency, perPrincipal?.concurrency),
  opens: new OpenPermits(MAX_CONCURRENT_OPENS)
})
