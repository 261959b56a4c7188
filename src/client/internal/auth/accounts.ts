/** Refreshes credentials after a refusal, once for all the calls that share them, and puts the new ones in. */
import type { OAuthClientProvider } from "@modelcontextprotocol/client"
import { Effect, Exit, Fiber } from "effect"
import { backoff } from "../../../core/internal/backoff.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import { FIELD_VALUE, type HeaderMap } from "../../../protocol/headers.ts"
import type { HookError, RequestError, Unauthorized } from "../../../transport/Failures.ts"
import type { Hooks } from "../hooks.ts"
import { Recent } from "../recent.ts"
import { isOAuthProvider, type Settings } from "../settings.ts"
import { agreeIn, identityError, ownerOf, principalPrefix, type ResolvedIdentity } from "./identity.ts"
import { OAuthAccount } from "./oauth.ts"

/** A refresh gives its account, since `accounts` may have evicted that by the time a waiting call goes on. */
type Refresh = Effect.Effect<Account, HookError | RequestError | Unauthorized>

/** The state of one set of credentials: a principal's, or without a principal, one session key's. */
export interface Account {
  oauth?: OAuthAccount
  running?: Refresh | undefined
  last?: {
    readonly epoch: number
    readonly result: Refresh
    /** How many refreshes in a row have failed. */
    readonly failures: number
    /** Until then, in epoch milliseconds, a refused call gets `result` and starts no refresh. */
    readonly pausedUntil: number
  }
  /** What `onUnauthorized` gave, for calls that still present headers that were refused. */
  replacement?: { readonly refused: ReadonlyArray<HeaderMap>; readonly headers: HeaderMap }
}

export interface Accounts {
  /** How many refreshes have finished in the pool. */
  readonly epoch: () => number
  readonly wasRefreshedSince: (caller: ResolvedIdentity) => boolean
  /** Puts in the current credentials. Those of a `refreshed` account are taken whatever the caller presented. */
  readonly authenticate: (
    caller: ResolvedIdentity,
    refreshed?: Account
  ) => Effect.Effect<ResolvedIdentity, HookError | RequestError>
  readonly canRefresh: (error: Unauthorized) => boolean
  /**
   * Starts a refresh, unless one is running, has finished since the caller read its headers, or is paused after
   * failures.
   */
  readonly refresh: (caller: ResolvedIdentity, error: Unauthorized) => Refresh
  /** At logout: drops the principal's account, or with none, everybody's. */
  readonly forget: (principal: string | undefined) => void
}

/** How many refused sets of headers are remembered: each of a user's handles may hold a token of its own. */
const MAX_REFUSED = 16

/** The longest pause between two refreshes that fail. */
const MAX_DELAY = 2000

/** `login-required` does not count as a failed refresh: a pause would outlast the person's login. */
const hasFailed = (result: Exit.Exit<Account, Effect.Error<Refresh>>): boolean =>
  Exit.findErrorOption(result).valueOrUndefined?._tag === "HookError"

/** For the command's `onUnauthorized`: the headers that met each refusal, which may no longer be the latest. */
export const refusedHeaders = new WeakMap<Unauthorized, HeaderMap>()

export const makeAccounts = (settings: Settings, hooks: Hooks, supervisor: Supervisor): Accounts => {
  const { name, authProvider, onUnauthorized, requestTimeout } = settings
  const accounts = new Recent<Account>(Math.min(settings.capacity + settings.maxConcurrency, 1_000_000))
  /** The accounts whose refresh is running, where eviction from `accounts` cannot reach them. */
  const refreshing = new Map<string, Account>()
  const oauthWith = (provider: OAuthClientProvider): OAuthAccount => new OAuthAccount(settings, hooks, provider)
  /** With one OAuth provider for the whole pool, everybody has this account. */
  const poolAccount = typeof authProvider === "object" ? { oauth: oauthWith(authProvider) } : undefined
  const now = (): number => supervisor.clock.currentTimeMillisUnsafe()
  let epoch = 0

  /** A clock that was set back must not lengthen a pause. */
  const isPaused = (until: number): boolean => now() < until && until - now() <= MAX_DELAY

  const accountOf = (caller: ResolvedIdentity): Account => {
    const id = ownerOf(caller)
    return poolAccount ?? refreshing.get(id) ?? accounts.get(id) ?? accounts.set(id, {})
  }

  const oauthOf = Effect.fnUntraced(function* (account: Account, { identity }: ResolvedIdentity) {
    if (account.oauth) return account.oauth
    const { principal } = identity
    if (principal === undefined || typeof authProvider !== "function") {
      return yield* identityError(name, "authProvider is a function, so the identity needs a principal")
    }
    const provider = yield* hooks.run("authProvider", () => authProvider({ ...identity, principal }))
    if (!isOAuthProvider(provider)) return yield* hooks.error("authProvider", "gave no OAuthClientProvider")
    account.oauth ??= oauthWith(provider)
    return account.oauth
  })

  const authenticate: Accounts["authenticate"] = Effect.fnUntraced(function* (caller, refreshed) {
    const account = refreshed ?? accountOf(caller)
    const { replacement } = account
    const applies =
      replacement &&
      (refreshed || replacement.refused.some((refused) => agreeIn(replacement.headers, refused, caller.presented)))
    const headers = applies ? { ...caller.presented, ...replacement.headers } : caller.presented
    const token = authProvider ? yield* (yield* oauthOf(account, caller)).accessToken : undefined
    if (token === undefined) return { ...caller, headers }
    if (!FIELD_VALUE.test(token)) return yield* hooks.error("authProvider", "gave a token that HTTP cannot carry")
    return { ...caller, headers: { ...headers, authorization: `Bearer ${token}` } }
  })

  const renew = Effect.fnUntraced(function* (account: Account, caller: ResolvedIdentity, error: Unauthorized) {
    // Lets `refresh` record that it is running before any of the user's code does.
    yield* Effect.yieldNow
    if (authProvider) return yield* (yield* oauthOf(account, caller)).authorize(caller.headers.authorization, error)
    refusedHeaders.set(error, caller.headers)
    const headers = yield* hooks.headers("onUnauthorized", () => onUnauthorized?.({ identity: caller.identity, error }))
    const earlier = account.replacement?.refused.filter((refused) => !agreeIn(headers, refused, caller.presented)) ?? []
    account.replacement = { refused: [caller.presented, ...earlier].slice(0, MAX_REFUSED), headers }
  })

  const startRefresh = (account: Account, caller: ResolvedIdentity, error: Unauthorized): Refresh => {
    const id = ownerOf(caller)
    const late = (): Refresh =>
      Effect.fail(hooks.error(authProvider ? "authProvider" : "onUnauthorized", `took over ${requestTimeout} ms`))
    const finish = (result: Exit.Exit<Account, Effect.Error<Refresh>>): void => {
      const failures = hasFailed(result) ? (account.last?.failures ?? 0) + 1 : 0
      account.running = undefined
      // A single failure may be chance, so the pauses begin with the second.
      account.last = { epoch: ++epoch, result, failures, pausedUntil: now() + backoff(failures - 1, MAX_DELAY) }
      // If it is no longer in `refreshing`, a logout has dropped it meanwhile.
      if (refreshing.get(id) === account && refreshing.delete(id)) accounts.set(id, account)
    }
    if (!poolAccount) refreshing.set(id, account)
    const renewed = Effect.as(renew(account, caller, error), account).pipe(
      Effect.timeoutOrElse({ duration: requestTimeout, orElse: late }),
      Effect.onExit((result) => Effect.sync(() => finish(result)))
    )
    account.running = Fiber.join(supervisor.fork("refresh", renewed))
    return account.running
  }

  return {
    epoch: () => epoch,
    wasRefreshedSince: (caller) => epoch !== caller.epoch && (accountOf(caller).last?.epoch ?? 0) > caller.epoch,
    // With neither callback, no account ever holds anything.
    authenticate: onUnauthorized || authProvider ? authenticate : Effect.succeed,
    canRefresh: ({ status, reason }) =>
      reason === "insufficient-scope"
        ? authProvider !== undefined
        : reason === "unauthenticated" && status === 401 && (authProvider ?? onUnauthorized) !== undefined,
    refresh: (caller, error) =>
      Effect.suspend(() => {
        const account = accountOf(caller)
        const { last } = account
        const finished = last && (last.epoch > caller.epoch || isPaused(last.pausedUntil)) ? last.result : undefined
        return account.running ?? finished ?? startRefresh(account, caller, error)
      }),
    forget: (principal) => {
      for (const each of [accounts, refreshing]) {
        if (principal === undefined) each.clear()
        else each.delete(principalPrefix(principal))
      }
    }
  }
}
