/** A `SessionPool` as async functions. */
import type { OAuthClientProvider } from "@modelcontextprotocol/client"
import { Effect, Exit, Predicate, Scope } from "effect"
import type { Identity } from "../../client/Identity.ts"
import { makePool } from "../../client/internal/pool.ts"
import type { SessionPool as EffectPool } from "../../client/SessionPool.ts"
import type { Endpoint } from "../../transport/Endpoint.ts"
import type { Unauthorized } from "../../transport/Failures.ts"
import { type Lifetime, type RuntimeOptions, start } from "./runtime.ts"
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

/** Wraps each async callback as one that gives an effect. The result is `unknown` because `makePool` validates it. */
const toEffectOptions = (
  { store: _store, logger: _logger, ...options }: SessionPool.Options,
  runner: Runner
): unknown => ({
  ...options,
  headers: lift(options.headers),
  meta: lift(options.meta),
  env: lift(options.env),
  onUnauthorized: lift(options.onUnauthorized),
  authProvider: lift(options.authProvider),
  onNotification: lift(options.onNotification),
  onOpen: liftWithSession(options.onOpen, runner),
  handlers: liftHandlers(options.handlers, runner)
})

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
  // The callbacks need `run` and `iterate` before `start` has given them. That is safe, since none runs until then.
  const runner: Runner = {
    run: (effect, signal) => run(effect, signal),
    fork: (effect) => fork(effect),
    iterate: (stream) => iterate(stream)
  }
  const makeEffectPool = makePool(Predicate.isObject(options) ? toEffectOptions(options, runner) : options)
  const [pool, { run, fork, iterate, lifetime }] = await start("SessionPool", options, makeEffectPool)

  const lease: SessionPool["lease"] = async (identity, options) => {
    const scope = Scope.makeUnsafe()
    const close = Scope.close(scope, Exit.void)
    const session = await run(
      Effect.onError(Scope.provide(pool.lease(identity), scope), () => close),
      options?.signal
    )
    const release = (): Promise<void> => run(close)
    return { ...toPromiseSession(session, runner), release, [Symbol.asyncDispose]: release }
  }

  return {
    session: (identity) => toPromiseSession(pool.session(identity), runner),
    lease,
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
