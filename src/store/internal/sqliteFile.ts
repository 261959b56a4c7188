/** A SQLite file that only its owner can read, and that several processes can share. */
import { chmodSync, mkdirSync, realpathSync, statSync, writeFileSync } from "node:fs"
import { dirname } from "node:path"
import { pathToFileURL } from "node:url"
import type { Client, InStatement, ResultSet } from "@libsql/client"
import { Effect, Predicate, type Scope } from "effect"
import type { Reactivity } from "effect/reactivity/Reactivity"
import type { SqlClient } from "effect/sql/SqlClient"
import { type InvalidConfig, StoreError } from "../../core/Errors.ts"
import { load, safeMessage } from "./driver.ts"
import { SYNC_SETTING } from "./sqlDialects.ts"

const hasCode = (error: unknown, code: string): boolean => Predicate.hasProperty(error, "code") && error.code === code

/** Creates the file if need be, and restricts it to its owner. WAL files that SQLite adds later inherit its mode. */
const makePrivate = (path: string): void => {
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 })
  try {
    // A file that exists is not opened: closing it would drop the locks of this process's other connections to it.
    writeFileSync(path, "", { flag: "wx", mode: 0o600 })
  } catch (error) {
    if (!hasCode(error, "EEXIST")) throw error
  }
  if (!statSync(path).isFile()) throw new Error("it is not a file")
  for (const file of ["", "-wal", "-shm"].map((suffix) => realpathSync(path) + suffix)) {
    try {
      if (statSync(file).mode & 0o077) chmodSync(file, 0o600)
    } catch (error) {
      // Another process may have just closed the last connection, which deletes the WAL files.
      if (!hasCode(error, "ENOENT")) throw error
    }
  }
}

/** Only a stamp must outlast a power cut. It reads the setting, and so says itself if it was not synced. */
const needsSync = (statement: InStatement): boolean =>
  !Predicate.isString(statement) && statement.sql.includes(SYNC_SETTING)

/**
 * Works around a bug in libSQL: a prepared statement that meets a lock is left running, and until it is garbage-collected
 * its connection commits nothing and locks everyone out. `executeMultiple` does not have the bug, so this client takes
 * each lock with that before it runs the statements. It never waits for a lock, which would block the event loop: the
 * statement fails, and `sqlEngine.ts` retries it.
 */
const withExplicitLocks = (client: Client): Client => {
  let configured: string | undefined
  const runLocked = async (lock: string, statements: Array<InStatement>): Promise<Array<ResultSet>> => {
    const level = statements.some(needsSync) ? "FULL" : "NORMAL"
    if (!configured) await client.executeMultiple("PRAGMA journal_mode = WAL")
    if (configured !== level) await client.executeMultiple(`PRAGMA synchronous = ${level}`)
    configured = level
    const transaction = await client.transaction("deferred")
    try {
      await transaction.executeMultiple(lock)
      const results = await transaction.batch(statements)
      await transaction.commit()
      return results
    } finally {
      transaction.close()
    }
  }
  return {
    protocol: client.protocol,
    execute: async (statement: InStatement) => (await runLocked("PRAGMA schema_version", [statement]))[0],
    batch: (statements: Array<InStatement>) => runLocked("COMMIT; BEGIN IMMEDIATE", statements)
  } as Client
}

/** Opens the file for the SQLite `Dialect` only: a single statement takes a read lock, so a write must be a batch. */
export const open = Effect.fnUntraced(function* (
  path: string
): Effect.fn.Return<SqlClient, InvalidConfig | StoreError, Scope.Scope | Reactivity> {
  const [LibsqlClient, { createClient }] = yield* load("SQLite", "@effect/sql-libsql @libsql/client", () =>
    Promise.all([import("@effect/sql-libsql/LibsqlClient"), import("@libsql/client")])
  )
  const connect = Effect.try({
    try: () => {
      makePrivate(path)
      return createClient({ url: pathToFileURL(path).href, concurrency: 1 })
    },
    catch: (error) => {
      const problem = safeMessage(error)
      const message = `The SQLite store cannot open ${path}: ${problem}. Choose a file that this user may write.`
      return new StoreError({ reason: "unavailable", message })
    }
  })
  const client = yield* Effect.acquireRelease(connect, (client) => Effect.sync(() => client.close()))
  return yield* LibsqlClient.make({ liveClient: withExplicitLocks(client) })
})
