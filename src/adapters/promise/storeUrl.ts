import { Effect, Layer } from "effect"
import { InvalidConfig, type StoreError } from "../../core/Errors.ts"
import * as Opt from "../../core/internal/options.ts"
import type { SessionStore } from "../../core/SessionStore.ts"

type StoreLayer = Layer.Layer<SessionStore, InvalidConfig | StoreError>

const importSql = Effect.promise(() => import("../../store/sql.ts"))
const importRedis = Effect.promise(() => import("../../store/redis.ts"))

const layerForScheme = (url: string): Effect.Effect<StoreLayer, InvalidConfig> => {
  // What follows `sqlite:` or `sqlite://` is a file path, and is not percent-decoded.
  const path = /^sqlite:(?:\/\/)?(.*)$/is.exec(url)?.[1]
  if (path !== undefined) return Effect.map(importSql, ({ layerSqlite }) => layerSqlite({ path }))
  if (/^postgres(ql)?:\/\//i.test(url)) return Effect.map(importSql, ({ layerPostgres }) => layerPostgres({ url }))
  if (/^rediss?:\/\//i.test(url)) return Effect.map(importRedis, ({ layerRedis }) => layerRedis({ url }))
  const expected = "a URL that starts with sqlite:, postgres://, postgresql://, redis:// or rediss://"
  return Effect.fail(Opt.invalid("SessionStore", "store", expected))
}

/** A store's layer names its own option in errors, `path` or `url`. This names `store`, which is what the user wrote. */
const asStoreOption = ({ reason, option, message }: InvalidConfig): StoreLayer => {
  const error = new InvalidConfig({ reason, option: "store", message: message.replace(`"${option}"`, '"store"') })
  return Layer.unwrap(Effect.fail(error))
}

/** The store that a URL names, loaded when the layer is built. No error repeats the URL, which may hold a password. */
export const layerFromUrl = (url: string): StoreLayer =>
  Layer.catchTag(Layer.unwrap(layerForScheme(url)), "InvalidConfig", asStoreOption)
