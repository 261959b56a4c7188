/** Puts a proxy's `Status` together. */
import { Clock, Effect } from "effect"
import type { PoolHealth } from "../client/PoolService.ts"
import type { HubService } from "../hub/HubService.ts"
import { inCommandsWords, withoutServerName } from "./failures.ts"
import type { Monitor } from "./monitor.ts"
import { capacityOf } from "./servers.ts"
import { addressOf, type ProxySettings, type Target } from "./settings.ts"
import type { ServerStatus, Status } from "./status.ts"

interface ReportParts {
  readonly hub: Pick<HubService, "stats" | "health">
  readonly monitor: Monitor
  readonly settings: ProxySettings
}

/** A merged list leaves a failing server out without failing itself, so only the pool's health may know the error. */
const lastErrorOf = (noted: ServerStatus["lastError"], { error, since }: PoolHealth): ServerStatus["lastError"] =>
  error && (!noted || noted.at < since)
    ? { at: since, tag: error._tag, message: withoutServerName(inCommandsWords(error.message)) }
    : noted

export const reportStatus = Effect.fnUntraced(function* (
  { hub, monitor, settings }: ReportParts,
  target: Target,
  own: Pick<Status, "startedAt" | "isDraining" | "clients">
): Effect.fn.Return<Status> {
  const [stats, health] = [yield* hub.stats, new Map(Object.entries(yield* hub.health))]
  const used = Object.entries(target.servers).map(([name, entry]): ServerStatus => {
    const known = health.get(name) ?? { status: "unknown", since: own.startedAt }
    const { tools, lastError: noted } = monitor.of(name)
    const lastError = lastErrorOf(noted, known)
    const state = { state: known.status, since: known.since, sessions: stats.servers[name]?.open ?? 0 }
    return { name, address: addressOf(entry), ...state, ...(lastError && { lastError }), ...(tools && { tools }) }
  })
  const skipped = target.skipped.map(({ name, reason }): ServerStatus => {
    const lastError = { at: own.startedAt, tag: "InvalidConfig", message: reason }
    return { name, state: "skipped", since: own.startedAt, lastError, sessions: 0 }
  })
  const { open, busy, waiting } = stats
  return {
    ...own,
    now: yield* Clock.currentTimeMillis,
    mode: settings.mode,
    sessions: { open, busy, waiting, capacity: capacityOf(settings).sessions },
    servers: [...used, ...skipped],
    ...monitor.report
  }
})
