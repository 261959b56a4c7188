/** Format 1 in SQL, and all that differs between SQLite and PostgreSQL. */
import { Effect, Option, Predicate, Record } from "effect"
import type { SqlClient } from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"
import type { Fragment, Statement } from "effect/sql/Statement"

import { makeGroupCommit } from "./groupCommit.ts"

export const TABLE = "mcp_sessions_v1"

type Rows = Effect.Effect<ReadonlyArray<unknown>, SqlError>

export interface Dialect {
  readonly name: string
  /** The database's clock, in milliseconds since 1970. It stands still during a statement. */
  readonly now: string
  /** The name of the function that gives the larger of two values. */
  readonly greatest: string
  /** Selects an expression as text. */
  readonly text: (expression: string) => string
  /** The condition "`id` is among those that `select` finds", written so that concurrent statements get different rows. */
  readonly lockedIds: (select: Fragment) => Fragment
  /** Creates the table and its index unless they exist, even if other processes are doing the same. */
  readonly prepare: Effect.Effect<unknown, SqlError>
  /** Runs a statement that only reads. */
  readonly query: (statement: Statement<object>) => Rows
  /** Runs a statement that writes, and commits it. */
  readonly change: (statement: Statement<object>) => Rows
  /** Runs statements that write different rows as one atomic step, and says of each whether it changed a row. */
  readonly applyAll: (changes: ReadonlyArray<Fragment>) => Effect.Effect<ReadonlyArray<boolean>, SqlError>
  /**
   * Runs `insert`, syncs it to disk, and gives the row of a stamp. `witness` selects one value. The time is read after
   * the insert, which may have waited for a lock.
   */
  readonly stamped: (insert: Fragment, witness: Fragment) => Rows
}

/** By this table's name `sqliteFile.ts` knows the transactions that must be synced. */
export const SYNC_SETTING = "pragma_synchronous"

const SQLITE_NOW = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)"

/** Changes with each start of a server, so also when a standby takes over, and when the table is made anew or truncated. */
const POSTGRES_EPOCH = `extract(epoch FROM pg_postmaster_start_time()) || '/' || pg_relation_filenode('${TABLE}')`

/** Each of the other values of this setting waits for the disk already. */
const POSTGRES_SYNC = `CASE current_setting('synchronous_commit')
  WHEN 'off' THEN set_config('synchronous_commit', 'on', true) ELSE 'on' END`

const CREATE_INDEX = `CREATE INDEX IF NOT EXISTS ${TABLE}_deadline ON ${TABLE} (space, deadline)`

const SQLITE_TABLE = `CREATE TABLE IF NOT EXISTS ${TABLE} (
  space TEXT NOT NULL,
  id TEXT NOT NULL,
  version TEXT NOT NULL,
  deadline INTEGER NOT NULL,
  claimed INTEGER NOT NULL,
  value TEXT NOT NULL,
  PRIMARY KEY (space, id)
) STRICT`

/** `to_regclass` is checked first, so that a role that may not create tables can use one that exists. */
const POSTGRES_SCHEMA = `DO $$ BEGIN
  IF to_regclass('${TABLE}') IS NULL THEN
    PERFORM pg_advisory_xact_lock(hashtext('${TABLE}'));
    CREATE TABLE IF NOT EXISTS ${TABLE} (
      space text COLLATE "C" NOT NULL,
      id text COLLATE "C" NOT NULL,
      version text NOT NULL,
      deadline bigint NOT NULL,
      claimed smallint NOT NULL,
      value text NOT NULL,
      PRIMARY KEY (space, id)
    );
    ${CREATE_INDEX};
  END IF;
END $$`

const utf8 = new TextDecoder("utf-8", { fatal: true })
const decodeText = Option.liftThrowable((bytes: unknown) => utf8.decode(bytes as Uint8Array))
const decodeRow = (row: unknown): unknown =>
  Predicate.isObject(row) ? Record.map(row, (bytes) => Option.getOrUndefined(decodeText(bytes))) : row

export const sqlite = (sql: SqlClient, timeout: number): Dialect => {
  // The driver works synchronously, so without the yield a loop of operations would starve the event loop.
  const run = (rows: Rows): Rows => Effect.map(Effect.andThen(Effect.yieldNow, rows), (all) => all.map(decodeRow))
  // Once a statement has met a lock, libSQL may report success for a write that it did not commit. A batch ends in
  // an explicit COMMIT, which fails in that case.
  const commit = makeGroupCommit(sql, timeout)
  return {
    name: "SQLite",
    now: SQLITE_NOW,
    greatest: "max",
    // libSQL aborts the process when it reads text that is not UTF-8, so text is read as bytes.
    text: (expression) => `CAST(${expression} AS BLOB)`,
    lockedIds: (select) => sql`id IN (${select})`,
    prepare: Effect.flatMap(sql`SELECT 1 FROM sqlite_master WHERE name = ${`${TABLE}_deadline`}`, (found) =>
      found.length > 0 ? Effect.void : sql.batch([sql.unsafe(SQLITE_TABLE), sql.unsafe(CREATE_INDEX)])
    ),
    query: run,
    change: (statement) => Effect.map(commit(statement), (results) => results.flat().map(decodeRow)),
    applyAll: (changes) =>
      Effect.map(commit(...changes.map((change) => sql`${change} RETURNING 1`)), (results) =>
        results.map((rows) => rows.length > 0)
      ),
    stamped: (insert, witness) => {
      const stamp = sql`
        SELECT CAST(changes() AS BLOB) AS created, CAST(coalesce(' ' || (${witness}), '') AS BLOB) AS witness,
          CAST(${sql.literal(SQLITE_NOW)} AS BLOB) AS time, CAST('' AS BLOB) AS epoch,
          CAST(synchronous >= 2 AS BLOB) AS synced
        FROM ${sql.literal(SYNC_SETTING)}`
      return run(Effect.map(sql.batch([sql`${insert}`, stamp]), ([, rows]) => rows))
    }
  }
}

export const postgres = (sql: SqlClient): Dialect => ({
  name: "PostgreSQL",
  now: "CAST(extract(epoch FROM statement_timestamp()) * 1000 AS bigint)",
  greatest: "greatest",
  text: (expression) => `CAST(${expression} AS text)`,
  lockedIds: (select) => sql`id = ANY (ARRAY(${select} FOR UPDATE SKIP LOCKED))`,
  prepare: sql.unsafe(POSTGRES_SCHEMA).unprepared,
  query: (statement) => statement,
  change: (statement) => statement,
  applyAll: (changes) => {
    const steps = changes.map((change, at) => sql`${sql.literal(`step${at}`)} AS (${change} RETURNING 1)`)
    const applied = changes.map((_, at) => `SELECT CAST(${at} AS text) AS step FROM step${at}`).join(" UNION ALL ")
    return Effect.map(sql<{ readonly step: string }>`WITH ${sql.csv(steps)} ${sql.literal(applied)}`, (rows) =>
      changes.map((_, at) => rows.some(({ step }) => step === String(at)))
    )
  },
  // The lock makes the witness absent if a transaction for which the insert has waited deleted it.
  stamped: (insert, witness) => sql`
    WITH inserted AS (${insert} RETURNING 1)
    SELECT CAST(n AS text) AS created, coalesce(' ' || (${witness} FOR KEY SHARE), '') AS witness,
      CAST(CAST(extract(epoch FROM clock_timestamp()) * 1000 AS bigint) AS text) AS time,
      ${sql.literal(POSTGRES_EPOCH)} AS epoch, CASE ${sql.literal(POSTGRES_SYNC)} WHEN 'on' THEN '1' ELSE '0' END AS synced
    FROM (SELECT count(*) AS n FROM inserted) AS counted`
})
