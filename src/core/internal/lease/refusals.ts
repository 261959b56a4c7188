/** The errors of a borrow that gets no resource. Each names the option to change. */
import { PoolClosed, PoolExhausted } from "../../Errors.ts"
import type { Places } from "../limits/places.ts"
import type { Principal } from "../limits/turns.ts"

export const tooManyWaiters = (name: string, maxWaiters: number): PoolExhausted => {
  const message = `${name}: ${maxWaiters} callers are waiting already. Shed load, or raise maxWaiters.`
  return new PoolExhausted({ reason: "waiters", message })
}

export const noPlace = (
  { name, acquireTimeout, evictAfter }: { name: string; acquireTimeout: number; evictAfter?: number },
  places: Places,
  principal: Principal
): PoolExhausted => {
  const [which, option] = places.isAtLimit(principal)
    ? [`${places.perPrincipal} of this principal's places`, "perPrincipal.sessions"]
    : [`${places.capacity} places`, places.option]
  const orIdle = evictAfter ? `, or idle for less than ${evictAfter} ms (evictAfter),` : ""
  const message = `${name}: all ${which} were still in use${orIdle} after ${acquireTimeout} ms. Release leases sooner, or raise ${option} or acquireTimeout.`
  return new PoolExhausted({ reason: "capacity", message })
}

export const closedError = (name: string, reason: PoolClosed["reason"]): PoolClosed => {
  const cause = reason === "shutdown" ? "it has shut down. Make a new one" : "closed while opening. Ask again"
  return new PoolClosed({ reason, message: `${name}: ${cause}.` })
}
