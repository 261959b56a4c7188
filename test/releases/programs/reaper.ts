/** A `Reaper` without a host. With `neverDeletes`, what it is given stays in the store. */
import { Effect, Layer, Scope } from "effect"
import { Reaper } from "mcp-sessions"
import { layerRedis } from "mcp-sessions/store/redis"
import { layerPostgres, layerSqlite } from "mcp-sessions/store/sql"
import { answerParent, options } from "./parent.ts"

const { store: url, namespace, neverDeletes } = options

const store = url.startsWith("sqlite:")
  ? layerSqlite({ path: url.slice("sqlite:".length) })
  : url.startsWith("redis:")
    ? layerRedis({ url })
    : layerPostgres({ url })

const deleted: Array<Reaper.Orphan> = []

const make = Reaper.make({
  namespace,
  holdTimeToLive: "2 seconds",
  sweepInterval: 200,
  delete: (orphan) => (neverDeletes ? Effect.never : Effect.sync(() => deleted.push(orphan)))
})

const reaper = await Effect.runPromise(
  Layer.build(store).pipe(
    Effect.flatMap((context) => Effect.provideContext(make, context)),
    Scope.provide(Scope.makeUnsafe())
  )
)

answerParent({
  add: (orphan: Reaper.Orphan) => Effect.runPromise(reaper.add(orphan)),
  deleted: () => deleted
})
