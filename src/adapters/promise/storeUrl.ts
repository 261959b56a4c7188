import { Effect, Layer } from "effect"
import { InvalidConfig, type StoreError } from "../../core/Errors.ts"
import * as Opt from "../../core/internal/options.ts"
import type { SessionStore } from "../../core/SessionStore.ts"

type StoreLayer = Layer.Layer<SessionStore, InvalidConfig | StoreError>

const sql = Effect.promise(() => import("../../store/sql.ts"))
const redis = Effect.promise(() => import("../../store/redis.ts"))

const choose = (url: string): Effect.Effect<StoreLayer, InvalidConfig> => {
  // In `sqlite:./a.db`, `sqlite:/var/a.db` and `sqlite:///var/a.db`, what follows is a path as it stands.
  const path = /^sqlite:(?:\/\/)?(.*)$/is.exec(url)?.[1]
  if (path !== undefined) return Effect.map(sql, ({ layerSqlite }) => layerSqlite({ path }))
  if (/^postgres(ql)?:\/\//i.test(url)) return Effect.map(sql, ({ layerPostgres }) => layerPostgres({ url }))
  if (/^rediss?:\/\//i.test(url)) return Effect.map(redis, ({ layerRedis }) => layerRedis({ url }))
  const expected = "a URL that starts with sqlite:, postgres://, postgresql://, redis:// or rediss://"
  return Effect.fail(Opt.invalid("SessionStore", "store", expected))
}

/** The layers call their option `path` or `url`. Here the user wrote `store`. */
const asStoreOption = ({ reason, option, message }: InvalidConfig): StoreLayer => {
  const error = new InvalidConfig({ reason, option: "store", message: message.replace(`"${option}"`, '"store"') })
  return Layer.unwrap(Effect.fail(error))
}

/** The store that a URL names, loaded when the layer is built. No error repeats the URL, which may hold a password. */
export const layerFromUrl = (url: string): StoreLayer =>
  Layer.catchTag(Layer.unwrap(choose(url)), "InvalidConfig", asStoreOption)
