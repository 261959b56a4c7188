import type { SlotView } from "../../../core/internal/lease/leases.ts"
import type { PoolSession } from "../../PoolService.ts"
import { namesOfKey } from "../auth/identity.ts"
import type { Connection } from "../connection/connection.ts"
import type { PendingRequest } from "../connection/pendingRequest.ts"

type Slot = SlotView<string, Connection>

const stateOf = ({ state, reason, borrowers, value }: Slot): PoolSession["state"] => {
  if (state !== "open") return state === "closing" ? "closing" : "opening"
  if (value?.loss) return "lost"
  if (reason !== undefined) return "draining"
  return borrowers > 0 ? "busy" : "idle"
}

/** The pool's own requests, such as a ping or a subscription, have no calling fiber. */
const isCall = ({ context }: PendingRequest): boolean => context.services !== undefined

/** What `pool.sessions` shows of one session. */
export const snapshotOf = (slot: Slot): PoolSession => ({
  ...namesOfKey(slot.key),
  generation: slot.generation,
  state: stateOf(slot),
  calls: slot.value?.inFlight.filter(isCall).length ?? 0,
  openedAt: slot.openedAt,
  lastUsedAt: slot.usedAt
})
