import type { HostSession } from "../../Events.ts"
import type { HostedSession } from "./hostedSession.ts"
import type { Slot } from "./slot.ts"

/** What a registry knows of a session that has a place. */
export interface Loaded {
  readonly slot: Slot
  readonly generation: number
  isOpen: boolean
  readonly openedAt: number
  lastUsedAt: number
}

const stateOf = (session: HostedSession, { slot, isOpen }: Loaded): HostSession["state"] => {
  if (session.closedError) return "closing"
  if (!isOpen) return "opening"
  if (session.isIdle) return slot.reason ? "closing" : "idle"
  return slot.reason ? "draining" : "busy"
}

export const snapshotOf = (session: HostedSession, loaded: Loaded): HostSession => ({
  principal: session.principal,
  conversation: session.owner.record.value.conversation?.id,
  generation: loaded.generation,
  state: stateOf(session, loaded),
  calls: session.requests.calls,
  openedAt: loaded.openedAt,
  lastUsedAt: loaded.lastUsedAt
})
