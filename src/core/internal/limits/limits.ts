import { Permits } from "./permits.ts"
import { Places } from "./places.ts"

/** Places for sessions and permits for calls. They know nothing of any one pool, so several pools can share them. */
export interface Limits {
  readonly places: Places
  readonly permits: Permits
}

export const makeLimits = (limits: { readonly capacity: number; readonly maxConcurrency: number }): Limits => ({
  places: new Places(limits.capacity),
  permits: new Permits(limits.maxConcurrency)
})
