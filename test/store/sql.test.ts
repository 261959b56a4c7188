import { chmodSync, mkdtempSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { dirname, join } from "node:path"
import { PgClient } from "@effect/sql-pg"
import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber, Layer, Redacted } from "effect"
import { SqlClient } from "effect/sql/SqlClient"
import { SessionStore } from "mcp-sessions"
import * as SqlStore from "mcp-sessions/store/sql"
import { onTestFinished } from "vitest"
import { describeStores } from "../support/stores.ts"
import { layerOf, runSql } from "./support/backstage.ts"
import { inSpace, testsOn } from "./support/contract.ts"

const helpers = Effect.map(SessionStore, (store) => inSpace(store, "space"))
const createOne = (id: string) => Effect.flatMap(helpers, ({ create }) => create(id))

describe("a SQLite file", () => {
  const makeFolder = (): string => {
    const folder = mkdtempSync(join(tmpdir(), "mcp-sessions-"))
    onTestFinished(() => rmSync(folder, { recursive: true }))
    return folder
  }
  const modesBeside = (path: string) =>
    Object.fromEntries(
      readdirSync(dirname(path)).map((name) => [name, statSync(join(dirname(path), name)).mode & 0o777])
    )
  const modesInUse = (path: string) =>
    Effect.map(createOne("a"), () => modesBeside(path)).pipe(Effect.provide(SqlStore.layerSqlite({ path })))

  it.live("is created with its folder under any name, readable by its owner only, as are its WAL files", () =>
    Effect.gen(function* () {
      const name = "my 100%?#.db"
      const modes = yield* modesInUse(join(makeFolder(), "new", name))
      assert.deepStrictEqual(modes, { [name]: 0o600, [`${name}-wal`]: 0o600, [`${name}-shm`]: 0o600 })
    })
  )

  it.live("is made private if it was not", () =>
    Effect.gen(function* () {
      const path = join(makeFolder(), "a.db")
      for (const file of [path, `${path}-wal`]) {
        writeFileSync(file, "")
        chmodSync(file, 0o664)
      }
      assert.deepStrictEqual(yield* modesInUse(path), { "a.db": 0o600, "a.db-wal": 0o600, "a.db-shm": 0o600 })
    })
  )

  it.live("that is a folder is refused by name, and left as it was", () =>
    Effect.gen(function* () {
      const path = makeFolder()
      chmodSync(path, 0o755)
      assert.include((yield* Effect.flip(modesInUse(path))).message, `cannot open ${path}: it is not a file`)
      assert.strictEqual(statSync(path).mode & 0o777, 0o755)
    })
  )

  it.live("that is no database gives a StoreError", () =>
    Effect.gen(function* () {
      const path = join(makeFolder(), "notes.txt")
      writeFileSync(path, "Not a database. ".repeat(100))
      const error = yield* Effect.flip(modesInUse(path))
      assert.strictEqual(error._tag, "StoreError")
      assert.include(error.message, "not a database")
    })
  )
})

describeStores(
  "a locked file",
  (file) => {
    testsOn(() => layerOf(file, 60_000))(
      "holds up a write but no read, and the write is then committed",
      function* (mine) {
        yield* mine.create("a")
        yield* Effect.promise(file.stop)
        const writing = yield* Effect.forkChild(mine.create("b"))
        yield* Effect.sleep(50)
        assert.deepStrictEqual(yield* mine.list(), ["a"])
        yield* Effect.promise(file.start)
        yield* Fiber.join(writing)
        const listElsewhere = SessionStore.use((store) => inSpace(store, mine.space).list())
        assert.deepStrictEqual(yield* Effect.provide(listElsewhere, layerOf(file)), ["a", "b"])
      }
    )
  },
  ["sqlite"]
)

describeStores(
  "a database",
  (server) => {
    it.live("gets its table from any number of stores that start at once", () =>
      Effect.gen(function* () {
        const names = Array.from({ length: 10 }, (_, index) => `${index}`)
        yield* Effect.forEach(names, (id) => Effect.provide(createOne(id), layerOf(server)), { concurrency: 10 })
        const listed = yield* Effect.flatMap(helpers, ({ list }) => list()).pipe(Effect.provide(layerOf(server)))
        assert.deepStrictEqual(listed, names)
      })
    )

    testsOn(() => layerOf(server))("gets its table again after it was dropped", function* ({ create, read, list }) {
      yield* create("a")
      yield* Effect.promise(() => runSql(server, "DROP TABLE mcp_sessions_v1"))
      assert.deepInclude(yield* Effect.flip(read("a")), { reason: "unavailable" })
      yield* create("b")
      assert.deepStrictEqual(yield* list(), ["b"])
    })
  },
  ["sqlite", "postgres"]
)

describeStores(
  "an application's database",
  (server) => {
    const onClient = (url: string) => Layer.provideMerge(SqlStore.layer(), PgClient.layer({ url: Redacted.make(url) }))

    it.live("keeps a record though the caller's transaction is rolled back", () =>
      Effect.gen(function* () {
        const sql = yield* SqlClient
        yield* Effect.flip(sql.withTransaction(Effect.andThen(createOne("a"), Effect.fail("roll back"))))
        assert.deepStrictEqual(yield* (yield* helpers).list("a"), ["a"])
      }).pipe(Effect.provide(onClient(server.url)))
    )

    it.live("serves a role that may not create tables, once the table exists", () =>
      Effect.gen(function* () {
        yield* Effect.provide(createOne("by the owner"), layerOf(server))
        const role = `CREATE ROLE app LOGIN PASSWORD 'app'; REVOKE CREATE ON SCHEMA public FROM PUBLIC;
          GRANT SELECT, INSERT, UPDATE, DELETE ON mcp_sessions_v1 TO app`
        yield* Effect.promise(() => runSql(server, role))
        const use = Effect.flatMap(helpers, ({ create, list }) => Effect.andThen(create("by the app"), list("by")))
        const listed = yield* Effect.provide(use, onClient(server.url.replace(/\/\/.*@/, "//app:app@")))
        assert.deepStrictEqual(listed, ["by the app", "by the owner"])
      })
    )
  },
  ["postgres"]
)
