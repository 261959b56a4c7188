import * as LibsqlClient from "@effect/sql-libsql/LibsqlClient"
import { assert, it } from "@effect/vitest"
import { type Client, createClient } from "@libsql/client"
import { Effect, Layer } from "effect"
import { SessionStore } from "mcp-sessions"
import * as SqlStore from "mcp-sessions/store/sql"
import { HOUR } from "./support/contract.ts"

it.live("concurrent writes share a transaction, and all fail as unknown if its answer is lost", () => {
  const client = createClient({ url: ":memory:" })
  const sizes: Array<number> = []
  let losesAnswer = false
  const batch: Client["batch"] = async (statements, mode) => {
    const results = await client.batch(statements, mode)
    sizes.push(statements.length)
    if (losesAnswer) throw new Error("socket hang up")
    return results
  }
  const liveClient = { protocol: "http", execute: client.execute.bind(client), batch } as Client
  return Effect.gen(function* () {
    const store = yield* SessionStore
    const create = (id: string) =>
      Effect.match(store.create({ space: "space", id, value: "", timeToLive: HOUR }), {
        onSuccess: ({ _tag }) => _tag,
        onFailure: ({ reason }) => reason
      })
    const createAll = (...ids: Array<string>) => Effect.forEach(ids, create, { concurrency: "unbounded" })
    yield* create("a")
    sizes.length = 0
    assert.deepStrictEqual(yield* createAll("a", "b", "b"), ["None", "Some", "None"])
    losesAnswer = true
    assert.deepStrictEqual(yield* createAll("c", "d"), ["unavailable", "unavailable"])
    assert.deepStrictEqual(sizes, [3, 2])
  }).pipe(
    Effect.provide(Layer.provide(SqlStore.layer(), LibsqlClient.layer({ liveClient }))),
    Effect.ensuring(Effect.sync(() => client.close()))
  )
})
