import * as NodeRedis from "@effect/platform-node/NodeRedis"
import { LibsqlClient } from "@effect/sql-libsql"
import { PgClient } from "@effect/sql-pg"
import { describe } from "@effect/vitest"
import { Layer, Redacted, String as Str } from "effect"
import { SessionStore } from "mcp-sessions"
import * as RedisStore from "mcp-sessions/store/redis"
import * as SqlStore from "mcp-sessions/store/sql"
import { layerFromUrl } from "../../src/adapters/promise/storeUrl.ts"
import { describeStores, type TestStore } from "../support/stores.ts"
import { contract } from "./support/contract.ts"

const onOwnClient = ({ kind, url }: TestStore): Layer.Layer<SessionStore, unknown> => {
  const renaming = { transformResultNames: Str.toUpperCase, transformQueryNames: Str.toUpperCase }
  if (kind === "redis") return Layer.provide(RedisStore.layer(), NodeRedis.layer({ url, disableOfflineQueue: true }))
  return kind === "sqlite"
    ? Layer.provide(SqlStore.layer(), LibsqlClient.layer({ url: url.replace("sqlite:", "file:"), ...renaming }))
    : Layer.provide(SqlStore.layer(), PgClient.layer({ url: Redacted.make(url), ...renaming }))
}

describe("SessionStore (memory)", () => contract(() => SessionStore.layerMemory(), false))

describeStores("SessionStore", (store) => {
  describe("from a URL", () => contract(() => layerFromUrl(store.url), true))
  describe("on the application's own client", () => contract(() => onOwnClient(store), true))
})
