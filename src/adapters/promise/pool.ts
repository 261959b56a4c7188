/** A `SessionPool` as async functions. */
import type { OAuthClientProvider } from "@modelcontextprotocol/client"
import { Effect, Exit, Predicate, Scope, Struct } from "effect"
import type { Identity } from "../../client/Identity.ts"
import { makePool } from "../../client/internal/pool.ts"
import type { Session as EffectSession } from "../../client/Session.ts"
import type { SessionPool as EffectPool } from "../../client/SessionPool.ts"
import type { InvalidConfig } from "../../core/Errors.ts"
import type { Endpoint } from "../../transport/Endpoint.ts"
import type { SessionError, Unauthorized } from "../../transport/Failures.ts"
import { type Lifetime, type Runtime, type RuntimeOptions, start } from "./runtime.ts"
import { lift, liftHandlers, liftWithSession, type Runner, type Session, toPromiseSession } from "./session.ts"

/** Sessions with one MCP server. Call `shutdown`, or declare it with `await using`. */
export interface SessionPool extends Lifetime {
  /** A cheap handle. Each call borrows the identity's session, and a lost session is replaced. */
  readonly session: (identity?: Identity) => Session
  /** Holds the identity's session until it is released. If it is lost, its calls reject with `SessionTerminated`. */
  readonly lease: (
    identity?: Identity,
    options?: { readonly signal?: AbortSignal | undefined }
  ) => Promise<SessionPool.Lease>
  /** Drains the identity's session, ends it on the server, and waits for that. */
  readonly close: (identity?: Identity) => Promise<void>
  /** Like `close`, but does not wait: the next call gets a fresh session. */
  readonly invalidate: (identity?: Identity) => Promise<void>
  /** Logout: closes every session of the principal, stored ones too. Without a principal, it closes all. */
  readonly closeAll: (filter?: { readonly principal?: string }) => Promise<void>
  readonly stats: () => Promise<SessionPool.Stats>
  /** A snapshot of each session that this process holds, oldest first. */
  readonly sessions: () => Promise<ReadonlyArray<SessionPool.Snapshot>>
  /** What calls have last shown of the server. It sends nothing. */
  readonly health: () => Promise<SessionPool.Health>
  /** Each session's opening, loss and closing. The iteration ends at shutdown. */
  readonly events: AsyncIterable<SessionPool.Event>
}

type Callbacks =
  "headers" | "meta" | "env" | "onOpen" | "onUnauthorized" | "authProvider" | "handlers" | "onNotification"

export declare namespace SessionPool {
  type Stats = EffectPool.Stats
  type Snapshot = EffectPool.Snapshot
  type Health = EffectPool.Health
  type Event = EffectPool.Event

  interface Lease extends Session, AsyncDisposable {
    readonly release: () => Promise<void>
  }

  /** The options of the Effect pool. Callbacks may be async, and providers see the caller's `AsyncLocalStorage`. */
  interface Options extends Omit<EffectPool.Options, Callbacks>, RuntimeOptions {
    readonly headers?: ((identity: Identity) => Session.Answer<Endpoint.Headers>) | undefined
    readonly meta?: ((identity: Identity) => Session.Answer<Session.Params>) | undefined
    readonly env?: ((identity: Identity) => Session.Answer<Endpoint.Env>) | undefined
    readonly onOpen?:
      | ((input: { readonly session: Session; readonly identity: Identity; readonly signal: AbortSignal }) => unknown)
      | undefined
    readonly onUnauthorized?:
      | ((input: {
          readonly identity: Identity
          readonly error: Unauthorized
        }) => Session.Answer<Endpoint.Headers | undefined> | Session.Answer<void>)
      | undefined
    readonly authProvider?:
      | OAuthClientProvider
      | ((identity: Identity & { readonly principal: string }) => Session.Answer<OAuthClientProvider>)
      | undefined
    readonly onNotification?:
      | ((input: { readonly notification: Session.Notification; readonly identity: Identity }) => unknown)
      | undefined
    readonly handlers?: Session.Handlers | undefined
  }
}

/** Wraps each async callback as one that gives an effect. What is no function is left for the pool to refuse. @internal */
export const liftCallbacks = (options: Partial<Record<Callbacks, unknown>>, runner: Runner): object => ({
  headers: lift(options.headers),
  meta: lift(options.meta),
  env: lift(options.env),
  onUnauthorized: lift(options.onUnauthorized),
  authProvider: lift(options.authProvider),
  onNotification: lift(options.onNotification),
  onOpen: liftWithSession(options.onOpen, runner),
  handlers: liftHandlers(options.handlers, runner)
})

/** Starts a pool or a hub, with the callbacks that `lifted` gives in place of the user's. @internal */
export const startClient = async <Options extends RuntimeOptions, Service>(
  subject: string,
  options: Options,
  make: (options: unknown) => Effect.Effect<Service, InvalidConfig, Scope.Scope>,
  lifted: (options: Options, runner: Runner) => object
): Promise<readonly [Service, Runtime]> => {
  // The callbacks need `run` and `iterate` before `start` has given them. That is safe, since none runs until then.
  const runner: Runner = {
    run: (effect, signal) => runtime.run(effect, signal),
    fork: (effect) => runtime.fork(effect),
    iterate: (stream) => runtime.iterate(stream)
  }
  const own = Predicate.isObject(options)
    ? { ...Struct.omit(options as RuntimeOptions, ["store", "logger"]), ...lifted(options, runner) }
    : options
  const [service, runtime] = await start(subject, options, make(own))
  return [service, runtime]
}

/** @internal */
export const toPromiseLease = async (
  lease: Effect.Effect<EffectSession, SessionError, Scope.Scope>,
  runner: Runner,
  signal: AbortSignal | undefined
): Promise<SessionPool.Lease> => {
  const scope = Scope.makeUnsafe()
  const close = Scope.close(scope, Exit.void)
  const session = await runner.run(
    Effect.onError(Scope.provide(lease, scope), () => close),
    signal
  )
  const release = (): Promise<void> => runner.run(close)
  return { ...toPromiseSession(session, runner), release, [Symbol.asyncDispose]: release }
}

/**
 * Makes a pool, which connects on first use. Rejects with `InvalidConfig` if an option is wrong.
 *
 * ```ts
 * import { createSessionPool, Endpoint } from "mcp-sessions/promise"
 *
 * const pool = await createSessionPool({ endpoint: Endpoint.http("http://127.0.0.1:3001/mcp") })
 * try {
 *   console.log(await pool.session({ principal: "alice" }).callTool("echo", { request: "hi" }))
 * } finally {
 *   await pool.shutdown()
 * }
 * ```
 */
export const createSessionPool = async (options: SessionPool.Options): Promise<SessionPool> => {
  const [pool, runner] = await startClient("SessionPool", options, makePool, liftCallbacks)
  const { run, iterate, lifetime } = runner
  return {
    session: (identity) => toPromiseSession(pool.session(identity), runner),
    lease: (identity, options) => toPromiseLease(pool.lease(identity), runner, options?.signal),
    close: (identity) => run(pool.close(identity)),
    invalidate: (identity) => run(pool.invalidate(identity)),
    closeAll: (filter) => run(pool.closeAll(filter)),
    stats: () => run(pool.stats),
    sessions: () => run(pool.sessions),
    health: () => run(pool.health),
    events: iterate(pool.events),
    ...lifetime
  }
}
