/** Commits the writes of one turn of the event loop together. In SQLite a transaction costs more than a statement. */
import { Effect, Exit, Request, RequestResolver } from "effect"
import type { SqlClient } from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"
import type { Statement } from "effect/sql/Statement"

/** The driver works synchronously, so this bounds how long a transaction blocks the event loop, and other processes. */
const MAX_GROUP = 64

/** The rows of each statement. */
type Results = ReadonlyArray<ReadonlyArray<unknown>>

interface Write extends Request.Request<Results, SqlError> {
  readonly statements: ReadonlyArray<Statement<object>>
}

const Write = Request.of<Write>()

/**
 * Gives a function that runs its statements atomically, in a later turn of the event loop. No caller waits longer than
 * `timeout`, so a group that has not got the connection by then is dropped.
 */
export const makeGroupCommit = (
  sql: SqlClient,
  timeout: number
): ((...statements: ReadonlyArray<Statement<object>>) => Effect.Effect<Results, SqlError>) => {
  const commit = (group: ReadonlyArray<Request.Entry<Write>>): Effect.Effect<void> =>
    Effect.match(sql.batch(group.flatMap(({ request }) => request.statements)), {
      onSuccess: (results) => {
        const rest = [...results]
        for (const write of group) write.completeUnsafe(Exit.succeed(rest.splice(0, write.request.statements.length)))
      },
      // No write is tried again alone: a remote database may have committed the group, and only its answer be lost.
      onFailure: (error) => group.forEach((write) => write.completeUnsafe(Exit.fail(error)))
    })
  const inTime = RequestResolver.make<Write>((group) => Effect.orDie(Effect.timeout(commit(group), timeout)))
  const resolver = RequestResolver.batchN(inTime, MAX_GROUP)
  return (...statements) => Effect.request(Write({ statements }), resolver)
}
