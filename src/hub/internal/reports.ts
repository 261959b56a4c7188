/** `stats`, `sessions` and `health`: the pools' own, put together. */
import { Effect } from "effect"
import type { PoolStats } from "../../client/PoolService.ts"
import type { HubService } from "../HubService.ts"
import type { Directory } from "./directory.ts"
import type { Pools } from "./pools.ts"
import type { ServerPool } from "./serverPool.ts"

/** `totals` is the hub's own count, since pools come and go. */
export const makeReports = (
  directory: Directory,
  pools: Pools,
  totals: PoolStats["totals"]
): Pick<HubService, "stats" | "sessions" | "health"> => {
  const byName = <A>(report: (pool: ServerPool) => Effect.Effect<A>): Effect.Effect<Record<string, A>> =>
    Effect.gen(function* () {
      const entries: Array<[string, A]> = []
      for (const server of directory.operator) {
        // After shutdown there are no pools to report on.
        yield* Effect.ignore(
          pools.use(server, (pool) => Effect.map(report(pool), (own) => entries.push([server.name, own])))
        )
      }
      return Object.fromEntries(entries)
    })

  return {
    stats: Effect.gen(function* () {
      const each = yield* Effect.forEach(pools.all, ({ service }) => service.stats)
      const sum = (level: "open" | "busy" | "idle" | "waiting"): number =>
        each.reduce((all, own) => all + own[level], 0)
      const levels = { open: sum("open"), busy: sum("busy"), idle: sum("idle"), waiting: sum("waiting") }
      return { ...levels, totals: { ...totals }, servers: yield* byName(({ service }) => service.stats) }
    }),
    sessions: Effect.gen(function* () {
      const each = yield* Effect.forEach(pools.all, ({ service, server }) =>
        Effect.map(service.sessions, (own) => own.map((session) => ({ ...session, server: server.name })))
      )
      return each.flat().sort((a, b) => a.openedAt - b.openedAt)
    }),
    health: byName(({ service }) => service.health)
  }
}
