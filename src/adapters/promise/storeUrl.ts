import { Effect, Layer } from "effect"
import type { InvalidConfig, StoreError } from "../../core/Errors.ts"
import * as Opt from "../../core/internal/options.ts"
import type { SessionStore } from "../../core/SessionStore.ts"

type StoreLayer = Layer.Layer<SessionStore, InvalidConfig | StoreError>

const lazily = <Module>(load: () => Promise<Module>, use: (module: Module) => StoreLayer): StoreLayer =>
  Layer.unwrap(Effect.map(Effect.promise(load), use))

const sql = () => import("../../store/sql.ts")
const redis = () => import("../../store/redis.ts")

const refuse = (expected: string): StoreLayer =>
  Layer.unwrap(Effect.fail(Opt.invalid("SessionStore", "store", expected)))

/** `sqlite:./a.db`, `sqlite:/var/a.db` and `sqlite:///var/a.db`: what follows the scheme is a path, as it stands. */
const sqlite = (location: string): StoreLayer =>
  lazily(sql, ({ layerSqlite }) => layerSqlite({ path: location.replace(/^\/\//, "") }))

/** The store that a URL names. A refusal never repeats the URL, which may hold a password. */
export const layerFromUrl = (url: string): StoreLayer => {
  if (/^sqlite:/i.test(url)) return sqlite(url.slice("sqlite:".length))
  if (/^postgres(ql)?:\/\//i.test(url)) return lazily(sql, ({ layerPostgres }) => layerPostgres({ url }))
  if (/^rediss?:\/\//i.test(url)) return lazily(redis, ({ layerRedis }) => layerRedis({ url }))
  return refuse("a URL that starts with sqlite:, postgres://, postgresql://, redis:// or rediss://")
}
