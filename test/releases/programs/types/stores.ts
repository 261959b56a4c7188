/** Each store's layer, with and without its options. A release's doc samples use only some of them. */
import { type Layer, Redacted } from "effect"
import type { Redis } from "effect/persistence/Redis"
import type { SqlClient } from "effect/sql/SqlClient"
import { type InvalidConfig, SessionStore, type StoreError } from "mcp-sessions"
import * as RedisStore from "mcp-sessions/store/redis"
import * as SqlStore from "mcp-sessions/store/sql"

type Store<E = never, R = never> = Layer.Layer<SessionStore, InvalidConfig | E, R>

const timeout = "2 seconds"
const url = Redacted.make("a URL")

export const memory: Array<Store> = [SessionStore.layerMemory(), SessionStore.layerMemory({ capacity: 1 })]
export const sqlite: Array<Store<StoreError>> = [
  SqlStore.layerSqlite({ path: "a.db" }),
  SqlStore.layerSqlite({ path: "a.db", timeout })
]
export const postgres: Array<Store> = [
  SqlStore.layerPostgres({ url: "a URL" }),
  SqlStore.layerPostgres({ url, timeout })
]
export const redis: Array<Store> = [RedisStore.layerRedis({ url: "a URL" }), RedisStore.layerRedis({ url, timeout })]
export const ownSql: Array<Store<never, SqlClient>> = [SqlStore.layer(), SqlStore.layer({ timeout })]
export const ownRedis: Array<Store<never, Redis>> = [RedisStore.layer(), RedisStore.layer({ timeout })]
