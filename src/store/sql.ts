/**
 * `SessionStore` on SQLite and PostgreSQL. Records are kept in the table `mcp_sessions_v1`, which is created on first
 * use. A layer builds even while its database is down, and works once the database is back.
 */
import { type Duration, Effect, Layer, Redacted, Schedule, type Scope } from "effect"
import * as Reactivity from "effect/reactivity/Reactivity"
import { SqlClient } from "effect/sql/SqlClient"
import type { InvalidConfig, StoreError } from "../core/Errors.ts"
import * as Opt from "../core/internal/options.ts"
import { SessionStore } from "../core/SessionStore.ts"
import * as Driver from "./internal/driver.ts"
import * as Durable from "./internal/durable.ts"
import * as PostgresTls from "./internal/postgresTls.ts"
import * as Dialects from "./internal/sqlDialects.ts"
import * as SqlEngine from "./internal/sqlEngine.ts"
import * as SqliteFile from "./internal/sqliteFile.ts"

export interface Options {
  /** How long one operation may take, waiting for a connection or a lock included. Default: 5 seconds. */
  readonly timeout?: Duration.Input | undefined
}

const make = (
  client: SqlClient,
  settings: Durable.Settings
): Effect.Effect<SessionStore.Service, InvalidConfig, Scope.Scope> => {
  const sql = client.withoutTransforms()
  const dialect = sql.onDialectOrElse({
    sqlite: () => Dialects.sqlite(sql, settings.timeout),
    pg: () => Dialects.postgres(sql),
    orElse: () => undefined
  })
  return dialect
    ? Durable.make(SqlEngine.make(sql, dialect), settings)
    : Effect.fail(Opt.invalid("SessionStore", "SqlClient", "a client of SQLite or PostgreSQL"))
}

/**
 * A store on your own `SqlClient`, of SQLite or PostgreSQL. It never joins its caller's transaction.
 *
 * ```ts
 * import { PgClient } from "@effect/sql-pg"
 * import { Config, Layer } from "effect"
 * import * as SqlStore from "mcp-sessions/store/sql"
 *
 * const Database = PgClient.layerConfig({ url: Config.Redacted("DATABASE_URL") })
 * export const Store = Layer.provide(SqlStore.layer(), Database)
 * ```
 */
export const layer = (options?: Options): Layer.Layer<SessionStore, InvalidConfig, SqlClient> =>
  Effect.gen(function* () {
    return yield* make(yield* SqlClient, yield* Opt.read("SessionStore", Durable.options, options))
  }).pipe(Layer.effect(SessionStore))

const filePath = Opt.field<string>(
  "the path of a file (for a store in memory, leave the store out)",
  (input) => typeof input === "string" && input !== "" && input !== ":memory:"
)

/**
 * A store in a SQLite file, which processes on one machine can share. The file and its folder are created if need be,
 * and the file is made readable by its owner only. Needs `@effect/sql-libsql` and `@libsql/client`.
 *
 * ```ts
 * import { Layer } from "effect"
 * import { Endpoint, SessionPool } from "mcp-sessions"
 * import * as SqlStore from "mcp-sessions/store/sql"
 *
 * export const Pool = SessionPool.layer({ endpoint: Endpoint.http("http://localhost:3001/mcp") }).pipe(
 *   Layer.provide(SqlStore.layerSqlite({ path: "./sessions.db" }))
 * )
 * ```
 */
export const layerSqlite = (
  options: Options & { readonly path: string }
): Layer.Layer<SessionStore, InvalidConfig | StoreError> =>
  Effect.gen(function* () {
    const { path, timeout } = yield* Opt.read("SessionStore", { path: filePath, ...Durable.options }, options)
    return yield* make(yield* SqliteFile.open(path), { timeout })
  }).pipe(Layer.effect(SessionStore), Layer.provide(Reactivity.layer))

const postgresUrl = Driver.urlOption("postgres://user:password@host:5432/database", ({ protocol }) =>
  /^postgres(ql)?:$/.test(protocol)
)

const POSTGRES_CONNECTIONS = 10

/**
 * If a connect fails after its caller has given up, the driver's pool hands that old failure to the next caller. It holds
 * at most one such failure for each connection, so this many retries reach a fresh attempt.
 */
const retryStaleFailures = Schedule.max([Schedule.spaced(10), Schedule.recurs(POSTGRES_CONNECTIONS)])

/**
 * A store in PostgreSQL, with up to 10 connections of its own. `sslmode` and the files beside it mean what they do to
 * libpq, but a URL that has none of them uses no TLS. Needs `@effect/sql-pg`.
 *
 * ```ts
 * import { Config, Effect, Layer } from "effect"
 * import * as SqlStore from "mcp-sessions/store/sql"
 *
 * export const Store = Layer.unwrap(
 *   Effect.map(Config.Redacted("DATABASE_URL"), (url) => SqlStore.layerPostgres({ url }))
 * )
 * ```
 */
export const layerPostgres = (
  options: Options & { readonly url: string | Redacted.Redacted }
): Layer.Layer<SessionStore, InvalidConfig> =>
  Effect.gen(function* () {
    const settings = yield* Opt.read("SessionStore", { url: postgresUrl, ...Durable.options }, options)
    const { url, secrets } = settings.url
    const PgClient = yield* Driver.load("PostgreSQL", "@effect/sql-pg", () => import("@effect/sql-pg/PgClient"))
    const client = yield* PgClient.make({
      url: Redacted.make(url.href),
      ...(yield* PostgresTls.read(settings.url)),
      // A pooler such as PgBouncer may send each statement to another backend, which lacks the named ones.
      prepare: false,
      maxConnections: POSTGRES_CONNECTIONS,
      connectTimeout: settings.timeout,
      connectRetrySchedule: retryStaleFailures
    }).pipe(
      Effect.withTracerEnabled(false),
      Effect.mapError(({ message }) =>
        Opt.invalid("SessionStore", "url", `one that the driver accepts (${Driver.safeMessage(message, secrets)})`)
      )
    )
    return yield* make(client, { timeout: settings.timeout, secrets })
  }).pipe(Layer.effect(SessionStore), Layer.provide(Reactivity.layer))
