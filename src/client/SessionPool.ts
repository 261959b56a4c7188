import type {
  ClientCapabilities,
  Implementation,
  LoggingLevel,
  OAuthClientProvider
} from "@modelcontextprotocol/client"
import { Config, Context, type Duration, Effect, Layer, type Schedule, type Scope } from "effect"
import type { InvalidConfig } from "../core/Errors.ts"
import type { Endpoint } from "../transport/Endpoint.ts"
import type { Unauthorized } from "../transport/Failures.ts"
import type { Identity } from "./Identity.ts"
import { makePool } from "./internal/pool.ts"
import type { PoolEvent, PoolHealth, PoolService, PoolSession, PoolStats } from "./PoolService.ts"
import type { Repeatable } from "./Retry.ts"
import type { Session } from "./Session.ts"

/**
 * Sessions with one MCP server: bounded in number, replaced when the server forgets them, and kept when it does not.
 *
 * A pool uses the `SessionStore` that it is given, if any. To hold several pools, put each under a service key of
 * its own with `Layer.effect(Key, SessionPool.make(options))`.
 *
 * ```ts
 * import { Effect } from "effect"
 * import { Endpoint, SessionPool } from "mcp-sessions"
 *
 * const Pool = SessionPool.layer({ endpoint: Endpoint.http("http://127.0.0.1:3001/mcp"), capacity: 500 })
 *
 * export const tools = SessionPool.use((pool) => pool.session({ principal: "alice" }).listTools()).pipe(
 *   Effect.provide(Pool)
 * )
 * ```
 */
export class SessionPool extends Context.Service<SessionPool, SessionPool.Service>()("mcp-sessions/SessionPool") {
  /** Makes a pool that shuts down when the scope closes. It connects on first use. */
  static readonly make = <O extends SessionPool.Options<unknown>>(
    options: Exactly<O, SessionPool.Options<unknown>>
  ): Effect.Effect<SessionPool.Service, InvalidConfig, Scope.Scope | SessionPool.Requirements<O>> => makePool(options)

  static readonly layer = <O extends SessionPool.Options<unknown>>(
    options: Exactly<O, SessionPool.Options<unknown>>
  ): Layer.Layer<SessionPool, InvalidConfig, SessionPool.Requirements<O>> =>
    Layer.effect(SessionPool, makePool(options))

  /** `layer`, where any option may be a `Config`. */
  static readonly layerConfig = <O extends Configurable<SessionPool.Options<unknown>>>(
    options: Exactly<O, Configurable<SessionPool.Options<unknown>>>
  ): Layer.Layer<SessionPool, InvalidConfig | Config.ConfigError, SessionPool.Requirements<O>> => {
    const configs = Object.entries(options).map(([name, value]): [string, Config.Config<unknown>] => [
      name,
      Config.isConfig(value) ? value : Config.succeed(value)
    ])
    return Layer.effect(SessionPool, Effect.flatMap(Config.all(Object.fromEntries(configs)), makePool))
  }
}

/**
 * Infers `O` from the argument, in a branch that is never taken, and checks the argument as `Options`. So the compiler
 * names a misspelt option in a literal. The second part makes it name one in a variable too.
 */
type Exactly<O, Options> = (O extends never ? O : Options) & {
  readonly [Name in Exclude<keyof O, keyof Options> as `unknown option ${Name & string}`]: never
}

type Configurable<O> = { readonly [Name in keyof O]: O[Name] | Config.Config<O[Name]> }

type Needs<T> =
  T extends Schedule.Schedule<unknown, never, unknown, infer R>
    ? R
    : T extends (input: never) => infer Answer
      ? Effect.Services<Extract<Answer, Effect.Effect<unknown, unknown, unknown>>>
      : never

export declare namespace SessionPool {
  interface Service extends PoolService {}
  interface Stats extends PoolStats {}
  interface Snapshot extends PoolSession {}
  interface Health extends PoolHealth {}
  type Event = PoolEvent

  /** What the callbacks and the retry policy in `O` require. */
  type Requirements<O> = Exclude<
    Needs<O[keyof O]> | (O extends { readonly handlers: infer Handlers } ? Needs<Handlers[keyof Handlers]> : never),
    Scope.Scope
  >

  interface Options<R = never> {
    readonly endpoint: Endpoint
    /** In errors, logs and metrics. Default: the host or the command. */
    readonly name?: string | undefined
    /** Sessions, opening and closing ones included. Default: 1000, or 32 for stdio. */
    readonly capacity?: number | undefined
    /** How long a call waits for room, or for a permit. Default: 30 seconds. */
    readonly acquireTimeout?: Duration.Input | undefined
    /** Calls in flight. Default: 256. */
    readonly maxConcurrency?: number | undefined
    /** Calls in flight on one session. Default: 64. */
    readonly maxConcurrencyPerSession?: number | undefined
    /** Limits for each principal, and none for callers without one. With or without them, waiting callers are served in turn by principal. */
    readonly perPrincipal?:
      | {
          /** At this many, the principal's own idle session gives way, or its caller waits. */
          readonly sessions?: number | undefined
          /** Calls in flight. */
          readonly concurrency?: number | undefined
        }
      | undefined
    /** An idle session gives way to a newcomer only once it has been idle for this long. Default: 0. */
    readonly evictAfter?: Duration.Input | undefined
    /** The limit on one open, `onOpen` apart. An open goes on when its callers have given up. Default: 3 minutes for stdio; else `requestTimeout`. */
    readonly openTimeout?: Duration.Input | undefined
    /** Callers that may wait. Default: 100,000. */
    readonly maxWaiters?: number | undefined
    /** Bytes in one message, sent or received. Default: 32 MiB. */
    readonly maxMessageSize?: number | undefined
    /** Pages in one list. Default: 1000. */
    readonly maxListPages?: number | undefined
    /** Default: 15 minutes. */
    readonly idleTimeToLive?: Duration.Input | undefined
    /** A session is replaced at between 90% and 100% of this age. Default: none. */
    readonly maxLifetime?: Duration.Input | undefined
    /** How long an evicted HTTP session stays resumable. At 0, eviction ends it. Default: 0; with a durable store, 24 hours. */
    readonly retain?: Duration.Input | undefined
    /** Keeps this pool's stored sessions apart from those of another pool with the same endpoint. */
    readonly namespace?: string | undefined
    /** A limit on silence: progress resets it, and a running handler pauses it. Default: 60 seconds. */
    readonly requestTimeout?: Duration.Input | undefined
    /** A call's `timeout`, when it gives none, and the limit on `onOpen` and `env`. Default: 30 minutes. */
    readonly totalTimeout?: Duration.Input | undefined
    /** How long `close` and shutdown wait for calls in flight. Default: 5 seconds. */
    readonly drainTimeout?: Duration.Input | undefined
    /** False: a session for each call or lease, ended afterwards. Default: true. */
    readonly pooling?: boolean | undefined
    /** `"fail"` reports a loss to the calls that meet it; the next call opens a fresh session. Default: `"replace"`. */
    readonly onLost?: "replace" | "fail" | undefined
    /** Asked only about failures that are safe to repeat. Default: `Retry.default`. */
    readonly retry?: Schedule.Schedule<unknown, Repeatable, never, R> | undefined
    /** Runs for each call, in the caller's fiber. */
    readonly headers?: ((identity: Identity) => Session.Answer<Endpoint.Headers, R>) | undefined
    /** Runs for each call, in the caller's fiber. Goes in `_meta`. */
    readonly meta?: ((identity: Identity) => Session.Answer<Session.Params, R>) | undefined
    /** For stdio: runs at spawn. */
    readonly env?: ((identity: Identity) => Session.Answer<Endpoint.Env, R>) | undefined
    /** Headers that are sent but not keyed, on top of the usual trace and request-id headers. */
    readonly ignoreHeaders?: ReadonlyArray<string> | undefined
    /** Runs on every fresh session before its first call. Its `Scope` closes when the session does. */
    readonly onOpen?:
      | ((input: { readonly session: Session; readonly identity: Identity }) => Session.Answer<void, R>)
      | undefined
    /** Runs after a 401, once per principal however many calls wait. It may give new headers. */
    readonly onUnauthorized?:
      | ((input: {
          readonly identity: Identity
          readonly error: Unauthorized
        }) =>
          | Session.Answer<Endpoint.Headers, R>
          | Session.Answer<void, R>
          | Effect.Effect<Endpoint.Headers | undefined, unknown, R>)
      | undefined
    /** One of the SDK's OAuth providers for the whole pool, or a function that gives a principal's. */
    readonly authProvider?:
      | OAuthClientProvider
      | ((identity: Identity & { readonly principal: string }) => Session.Answer<OAuthClientProvider, R>)
      | undefined
    readonly handlers?: Session.Handlers<R> | undefined
    /** Asked of every session. A server that refuses it is still used. */
    readonly logLevel?: LoggingLevel | undefined
    /** Runs for each notification of every open session, in order. It holds no session open. */
    readonly onNotification?:
      | ((input: {
          readonly notification: Session.Notification
          readonly identity: Identity
        }) => Session.Answer<unknown, R>)
      | undefined
    /** Declared to the server, on top of what the handlers imply. */
    readonly capabilities?: ClientCapabilities | undefined
    /** How the pool introduces itself. */
    readonly clientInfo?: Implementation | undefined
  }
}
