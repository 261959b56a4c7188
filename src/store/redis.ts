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
 *
 * ```ts
 * import * as NodeRedis from "@effect/platform-node/NodeRedis"
 * import { Layer } from "effect"
 * import * as RedisStore from "mcp-sessions/store/redis"
 *
 * const Redis = NodeRedis.layer({ url: "redis://localhost:6379", disableOfflineQueue: true })
 * export const Store = Layer.provide(RedisStore.layer({ timeout: "2 seconds" }), Redis)
 * ```
 */
export const layer = (options?: Options): Layer.Layer<SessionStore, InvalidConfig, Redis> =>
  Effect.gen(function* () {
    const settings = yield* Opt.read("SessionStore", Durable.options, options)
    const redis = yield* Redis
    const engine = RedisEngine.make((_, command, args) => redis.send(command, ...args))
    return yield* Durable.make(engine, settings)
  }).pipe(Layer.effect(SessionStore))

const redisUrl = Driver.urlOption(
  "redis://user:password@host:6379/0",
  ({ protocol, pathname }) => /^rediss?:$/.test(protocol) && /^\/?\d*$/.test(pathname)
)

/**
 * A store with a connection of its own, to a server or to any node of a cluster. `rediss://` uses TLS. The layer builds
 * even while Redis is down, and works once Redis is back. Needs the package `redis`.
 *
 * ```ts
 * import { Layer } from "effect"
 * import { Endpoint, SessionPool } from "mcp-sessions"
 * import * as RedisStore from "mcp-sessions/store/redis"
 *
 * export const Pool = SessionPool.layer({ endpoint: Endpoint.http("http://localhost:3001/mcp") }).pipe(
 *   Layer.provide(RedisStore.layerRedis({ url: "redis://localhost:6379/0" }))
 * )
 * ```
 */
export const layerRedis = (
  options: Options & { readonly url: string | Redacted.Redacted }
): Layer.Layer<SessionStore, InvalidConfig> =>
  Effect.gen(function* () {
    const { url, timeout } = yield* Opt.read("SessionStore", { url: redisUrl, ...Durable.options }, options)
    const engine = RedisEngine.make(yield* RedisConnection.make(url, timeout))
    return yield* Durable.make(engine, { timeout, secrets: url.secrets })
  }).pipe(Layer.effect(SessionStore))
