/** The settings of one server's pool: the hub's defaults, its owner's callbacks, and what its entry sets. */

import { Effect, Predicate, Record } from "effect"
import { readSettings, type Settings } from "../../client/internal/settings.ts"
import type { Names } from "./names.ts"
import { LIMITS, type Server } from "./server.ts"
import type { HubSettings } from "./settings.ts"

/** A name that could pass for something else in a log line is shown as it is in tools' names. */
export const shownName = ({ name, prefix }: Names): string => (/^[\w.@/ -]{1,100}$/.test(name) ? name : prefix)

const callbacksOf = (hub: HubSettings, { owner, name, entry, endpoint }: Server): object => {
  const withOrigin = (callback: unknown): unknown =>
    Predicate.isFunction(callback) ? (input: object) => callback({ ...input, server: name, entry }) : callback
  const { handlers, env, authProvider, ...others } = hub.callbacks[owner]
  return {
    ...Record.map<string, unknown, unknown>(
      { ...others, ...(endpoint.transport === "stdio" ? { env } : { authProvider }) },
      withOrigin
    ),
    handlers: handlers && Record.map<string, unknown, unknown>({ ...handlers }, withOrigin)
  }
}

/** The entry's limits, none of them above what it would have without them. */
const lowered = (given: Server["pool"], ceiling: Settings): Server["pool"] => {
  const lower = (name: (typeof LIMITS)[number]): [string, unknown] => {
    const [wanted, most = name === "retain" ? 0 : Infinity] = [given[name], ceiling[name]]
    // `perPrincipal` is an object. The hub's own holds beside it.
    return [name, Predicate.isNumber(wanted) && Predicate.isNumber(most) ? Math.min(wanted, most) : wanted]
  }
  return Object.fromEntries(LIMITS.filter((name) => name in given).map(lower))
}

export const poolSettingsOf = Effect.fnUntraced(function* (hub: HubSettings, server: Server) {
  const { endpoint, owner, digest } = server
  const settingsWith = (own: Server["pool"]): Effect.Effect<Settings> => {
    const options = { ...hub.defaults, capacity: hub.capacity, ...own }
    const canRetain = endpoint.transport === "http" && options.pooling
    const derived = {
      endpoint,
      name: hub.poolPrefix + shownName(server),
      retain: canRetain ? options.retain : undefined,
      // A stored session's key leaves credentials out, so two entries with one URL would otherwise resume each other's.
      namespace: JSON.stringify([options.namespace, digest])
    }
    // Each part was checked when it was read.
    return Effect.orDie(readSettings({ ...options, ...callbacksOf(hub, server), ...derived }))
  }
  const isCapped = owner === "user" && Object.keys(server.pool).length > 0
  return yield* settingsWith(isCapped ? lowered(server.pool, yield* settingsWith({})) : server.pool)
})
