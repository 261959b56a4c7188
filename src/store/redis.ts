/**
 * `SessionStore` on Redis 6.2 or later. Records are kept under keys that start with `mcp-sessions:`. The server should
 * persist its data, and must not evict these keys.
 */
import { type Duration, Effect, Layer, type Redacted } from "effect"
import { Redis } from "effect/persistence/Redis"
import type { InvalidConfig } from "../core/Errors.ts"
import * as Opt from "../core/internal/options.ts"
import { SessionStore } from "../core/SessionStore.ts"
import * as Driver from "./internal/driver.ts"
import * as Durable from "./internal/durable.ts"
import * as RedisConnection from "./internal/redisConnection.ts"
import * as RedisEngine from "./internal/redisEngine.ts"

export interface Options {
  /** How long one operation may take, connecting included. Default: 5 seconds. */
  readonly timeout?: Duration.Input | undefined
}

/**
 * A store on your own `Redis` service. With `NodeRedis.layer`, set `disableOfflineQueue: true`, or commands that have
 * timed out are still sent when the server is back.
 */
export const layer = (options?: Options): Layer.Layer<SessionStore, InvalidConfig, Redis> =>
  Layer.effect(
    SessionStore,
    Effect.gen(function* () {
      const settings = yield* Opt.read("SessionStore", Durable.options, options)
      const redis = yield* Redis
      const engine = RedisEngine.make((_, command, args) => redis.send(command, ...args))
      return yield* Durable.make(engine, settings)
    })
  )

const redisUrl = Driver.address(
  "redis://user:password@host:6379/0",
  ({ protocol, pathname }) => /^rediss?:$/.test(protocol) && /^\/?\d*$/.test(pathname)
)

/**
 * A store with a connection of its own, to a server or to any node of a cluster. `rediss://` uses TLS. The layer builds
 * even while Redis is down, and works once that is back. Needs `redis`.
 */
export const layerRedis = (
  options: Options & { readonly url: string | Redacted.Redacted }
): Layer.Layer<SessionStore, InvalidConfig> =>
  Layer.effect(
    SessionStore,
    Effect.gen(function* () {
      const { url, timeout } = yield* Opt.read("SessionStore", { url: redisUrl, ...Durable.options }, options)
      const engine = RedisEngine.make(yield* RedisConnection.make(url, timeout))
      return yield* Durable.make(engine, { timeout, secrets: url.secrets })
    })
  )
