/** The store's operations in SQL. Each is one statement, and so atomic. */
import { Effect, Schedule, Semaphore } from "effect"
import type { SqlClient } from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"
import type { Fragment, Statement } from "effect/sql/Statement"
import type { Engine, Match } from "./durable.ts"
import { type Dialect, TABLE } from "./sqlDialects.ts"

/** The statement conflicted with another and changed nothing, so it can be retried until the store's timeout. */
const isContention = ({ reason }: SqlError): boolean =>
  reason._tag === "LockTimeoutError" || reason._tag === "SerializationError" || reason._tag === "DeadlockError"

const backoff = Schedule.jittered(Schedule.min([Schedule.exponential(1), Schedule.spaced(100)]))

export const make = (sql: SqlClient, dialect: Dialect): Engine => {
  const table = sql.literal(TABLE)
  const now = sql.literal(dialect.now)
  const expired = `CASE WHEN deadline <= ${dialect.now} THEN 1 ELSE 0 END`
  const columns = sql.literal(
    Object.entries({ id: "id", value: "value", version: "version", claimed: "claimed", expired })
      .map(([name, expression]) => `${dialect.text(expression)} AS ${name}`)
      .join(", ")
  )
  const integer = (value: number): Fragment => sql`CAST(${value} AS bigint)`
  const fromNow = (millis: number): Fragment => sql`${now} + ${integer(millis)}`
  const matches = ({ space, id, version }: Match): Fragment =>
    sql`space = ${space} AND id = ${id} AND version = ${version}`

  // Whether the table is known to exist. Any failure resets it, because the database may come back empty.
  let prepared = false
  const prepareLock = Semaphore.makeUnsafe(1)
  const prepare = prepareLock.withPermit(
    Effect.suspend(() => (prepared ? Effect.void : Effect.map(dialect.prepare, () => (prepared = true))))
  )
  const run = <A>(statement: Effect.Effect<A, SqlError>): Effect.Effect<A, SqlError> =>
    Effect.suspend(() => (prepared ? statement : Effect.andThen(prepare, statement))).pipe(
      Effect.retry({ while: isContention, schedule: backoff }),
      Effect.tapError(() => Effect.sync(() => (prepared = false)))
    )
  const applied = (statement: Statement<object>): Effect.Effect<boolean, SqlError> =>
    Effect.map(run(dialect.applyAll([statement])), ([isApplied]) => isApplied === true)

  const insert = ({ space, id, next, millis, value }: Parameters<Engine["create"]>[0]): Statement<object> => sql`
    INSERT INTO ${table} (space, id, version, deadline, claimed, value)
    VALUES (${space}, ${id}, ${next}, ${fromNow(millis)}, 0, ${value})
    ON CONFLICT DO NOTHING`

  const extension = ({ millis, ...key }: Parameters<Engine["extend"]>[0]): Statement<object> => sql`
    UPDATE ${table} SET deadline = ${sql.literal(dialect.greatest)}(deadline, ${fromNow(millis)}) WHERE ${matches(key)}`

  return {
    name: dialect.name,
    lossless: true,
    createStamped: (input) =>
      run(
        dialect.stamped(
          insert(input),
          sql`SELECT value FROM ${table} WHERE space = ${input.space} AND id = ${input.witness}`
        )
      ),
    read: ({ space, id }) =>
      run(dialect.query(sql`SELECT ${columns} FROM ${table} WHERE space = ${space} AND id = ${id}`)),
    create: (input) => applied(insert(input)),
    write: ({ next, millis, value, ...key }) =>
      applied(sql`
        UPDATE ${table} SET version = ${next}, deadline = ${fromNow(millis)}, value = ${value} WHERE ${matches(key)}`),
    remove: (key) => applied(sql`DELETE FROM ${table} WHERE ${matches(key)}`),
    extend: (input) => applied(extension(input)),
    createAndExtend: (record, other) => run(dialect.applyAll([insert(record), extension(other)])),
    claim: ({ space, limit, next, millis }) => {
      const due = sql`
        SELECT id FROM ${table} WHERE space = ${space} AND deadline <= ${now} ORDER BY deadline LIMIT ${integer(limit)}`
      return run(
        dialect.change(sql`
          UPDATE ${table} SET version = ${next}, deadline = ${fromNow(millis)}, claimed = 1
          WHERE space = ${space} AND ${dialect.lockedIds(due)} RETURNING ${columns}`)
      )
    },
    list: ({ space, from, to, limit }) =>
      run(
        dialect.query(sql`
          SELECT ${columns} FROM ${table} WHERE space = ${space} AND id >= ${from} AND id < ${to}
          ORDER BY ${table}.id LIMIT ${integer(limit)}`)
      )
  }
}
