/** What replay needs of each engine, before it may say that a request did not run. */
import { spawn } from "node:child_process"
import { once } from "node:events"
import { LibsqlClient } from "@effect/sql-libsql"
import { assert, it } from "@effect/vitest"
import { Effect, Fiber, Layer, Option } from "effect"
import { SqlClient } from "effect/sql/SqlClient"
import { SessionStore } from "mcp-sessions"
import * as SqlStore from "mcp-sessions/store/sql"
import { postgresTool } from "../support/storeServers.ts"
import { describeStores } from "../support/stores.ts"
import { layerOf, pathOf, runSql } from "./support/backstage.ts"
import { HOUR, testsOn } from "./support/contract.ts"

const stampIn = (store: SessionStore.Service, space: string, id = "key") =>
  store.createStamped!({ space, id, value: "", timeToLive: HOUR, witness: "log" })

describeStores("a store's promise", (server) => {
  const test = testsOn(() => layerOf(server))

  test("only Redis may lose a write that it has acknowledged", function* ({ store, space }) {
    const { mayBeLost } = yield* stampIn(store, space)
    assert.deepStrictEqual([store.lossless, mayBeLost], server.kind === "redis" ? [false, true] : [true, false])
  })

  if (server.kind === "sqlite") {
    it.live("a client that does not sync its writes says so", () =>
      Effect.gen(function* () {
        yield* (yield* SqlClient)`PRAGMA synchronous = NORMAL`
        assert.isTrue((yield* stampIn(yield* SessionStore, "unsynced")).mayBeLost)
      }).pipe(
        Effect.provide(Layer.provideMerge(SqlStore.layer(), LibsqlClient.layer({ url: `file:${pathOf(server)}` })))
      )
    )
  }
  if (server.kind !== "postgres") return

  test("the epoch changes when the table is emptied, and when the server starts", function* ({ store, space }) {
    const epoch = Effect.retry(
      Effect.map(stampIn(store, space), ({ epoch }) => epoch),
      { times: 20 }
    )
    const first = yield* epoch
    yield* Effect.promise(() => runSql(server, "TRUNCATE mcp_sessions_v1"))
    const second = yield* epoch
    yield* Effect.promise(() => server.stop().then(server.start))
    assert.strictEqual(new Set([first, second, yield* epoch]).size, 3)
  })

  test("a create that has waited for a delete is stamped as of after it", function* ({ store, space, create }) {
    yield* Effect.all([create("key"), create("log")])
    const psql = spawn(postgresTool("psql"), ["-qXAt", server.url], { stdio: ["pipe", "pipe", "inherit"] })
    const run = (script: string) =>
      Effect.promise(async () => {
        psql.stdin.write(`${script}\n`)
        return String(await once(psql.stdout, "data")).trim()
      })
    yield* Effect.addFinalizer(() => Effect.sync(() => psql.stdin.end()))
    yield* run(`BEGIN; DELETE FROM mcp_sessions_v1 WHERE space = '${space}'; SELECT 1;`)
    const waiting = yield* Effect.forkChild(stampIn(store, space))
    yield* Effect.repeat(run("SELECT count(*) FROM pg_locks WHERE NOT granted;"), { while: (count) => count === "0" })
    const before = yield* run("SELECT floor(extract(epoch FROM clock_timestamp()) * 1000); COMMIT;")
    const { version, witness, time } = yield* Fiber.join(waiting)
    assert.deepStrictEqual([Option.isSome(version), witness], [true, Option.none()])
    assert.isAtLeast(time, Number(before))
  })
})
