import type { Supervisor } from "../../../core/internal/supervisor.ts"
import { makeWarn } from "../../../core/internal/warnings.ts"
import type { Settings } from "../settings.ts"

/** Counts a subscription until the result is called. Gives nothing if it must be refused. */
type AdmitSubscription = (principal: string | undefined) => (() => void) | undefined

/**
 * Keeps the subscriptions over HTTP to `maxSubscriptions`. A principal gets another only while it has fewer than are
 * free: at most half of what the others leave, so that the last ones go to newcomers. Callers without a principal
 * cannot be told apart, and are held to the total alone.
 */
export const makeAdmitSubscription = (
  { name, maxSubscriptions }: Pick<Settings, "name" | "maxSubscriptions">,
  supervisor: Supervisor
): AdmitSubscription => {
  const warn = makeWarn(supervisor)
  const byPrincipal = new Map<string | undefined, number>()
  let total = 0

  const count = (principal: string | undefined, change: number): void => {
    total += change
    const held = (byPrincipal.get(principal) ?? 0) + change
    if (held > 0 && principal !== undefined) byPrincipal.set(principal, held)
    else byPrincipal.delete(principal)
  }

  return (principal) => {
    const held = byPrincipal.get(principal) ?? 0
    if (held >= maxSubscriptions - total) {
      const message = `${name}: a subscription was refused. ${total} are open, ${held} of them its principal's, and maxSubscriptions is ${maxSubscriptions}.`
      return void warn("subscriptions", message)
    }
    count(principal, 1)
    return () => count(principal, -1)
  }
}
