import { STRANGER } from "./accounts.ts"
import type { Network } from "./network.ts"
import type { World } from "./world.ts"

/** Records how full each pool is. It only means something when all is at rest, with every event delivered. */
export const measure = ({ history, scenario: { pool: limits } }: World, network: Network): void => {
  const levels = new Map<string, number>()
  const count = (name: string, limit: number): void => {
    levels.set(name, (levels.get(name) ?? 0) + 1)
    history.measure(name, levels.get(name)!, limit)
  }
  for (const { kind, owner, closes } of history.resources) {
    if (kind === "pooled session" && closes === 0) count(`sessions in ${owner.name}`, limits.capacity)
  }
  for (const { record } of network.open) {
    const { pool, method, answered, status = 200, who, sessionId, hasEventId, entry = "" } = record
    if (method === "GET" && hasEventId) {
      count(`resumed replies in ${pool.name} ${entry}`, limits.maxConcurrency)
      continue
    }
    // Beside its stream, a session whose replies are cut may send one GET without its id, to see if the server is up.
    if (method === "GET") count(`GETs of ${pool.name} ${sessionId ? "with" : "without"} a session id`, limits.capacity)
    if (answered || status !== 200) continue
    if (method === "initialize") count(`sessions in ${pool.name}`, limits.capacity)
    if (method !== "tools/call") continue
    count(`calls in flight in ${pool.name} ${entry}`, limits.maxConcurrency)
    // A retained session may be open twice in one pool, while the older generation drains.
    if (sessionId && limits.retain === 0 && who !== STRANGER) {
      count(`calls of ${who} in flight on ${sessionId} in ${pool.name}`, limits.maxConcurrencyPerSession)
    }
  }
}
