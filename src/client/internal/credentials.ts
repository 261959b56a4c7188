/** Which headers a call carries, and how they are refreshed after a refusal. */
import type { OAuthClientProvider } from "@modelcontextprotocol/client"
import { type Cause, Effect, Fiber, Result } from "effect"
import { runCallback } from "../../core/internal/callback.ts"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import { FIELD_VALUE, type HeaderMap, readHeaders } from "../../protocol/headers.ts"
import { type HookError, RequestError, type Unauthorized } from "../../transport/Failures.ts"
import type { Connector } from "../../transport/internal/channel.ts"
import type { Identity } from "../Identity.ts"
import { asHook, hookError, withServices } from "./hooks.ts"
import { type Checked, checkIdentity, keyOf, principalPrefix } from "./identity.ts"
import { OAuthAccount } from "./oauth.ts"
import { Recent } from "./recent.ts"
import { isOAuthProvider, type Settings } from "./settings.ts"

/** An identity with its headers, at one moment. */
export interface Caller {
  readonly who: Checked
  readonly key: string
  /** From the endpoint, the provider and the identity, and the call's own credentials. */
  readonly given: HeaderMap
  /** `given`, with what refreshes and OAuth put in. */
  readonly headers: HeaderMap
  /** How many refreshes had finished in the pool when `headers` were read. */
  readonly epoch: number
}

/** The key of a caller who stands for all of a principal's sessions. */
export const ANY_KEY = ""

/** Gives the account that it refreshed, which may have been forgotten by the time that a waiter goes on. */
type Refresh = Effect.Effect<Account, HookError | RequestError | Unauthorized>

/** Whoever shares credentials: a principal, or else one key. */
export interface Account {
  oauth?: OAuthAccount
  running?: Refresh | undefined
  last?: { readonly epoch: number; readonly outcome: Refresh }
  /** What `onUnauthorized` gave, for calls that still present headers that were refused. */
  replacement?: { readonly refused: ReadonlyArray<HeaderMap>; readonly headers: HeaderMap }
}

const accountId = ({ who: { identity }, key }: Caller): string =>
  identity.principal === undefined ? key : principalPrefix(identity.principal)

export const identityError = (name: string, problem: string): RequestError =>
  new RequestError({ reason: "identity", message: `${name}: ${problem}.` })

export class Credentials {
  private readonly settings: Settings
  private readonly connector: Connector
  private readonly supervisor: Supervisor
  private readonly ignored: ReadonlySet<string>
  private readonly accounts: Recent<Account>
  /** Those whose refresh is running, out of the reach of eviction. */
  private readonly refreshing = new Map<string, Account>()
  /** With one OAuth provider for the whole pool, everybody's account. */
  private readonly shared: Account | undefined
  private epoch = 0

  constructor(settings: Settings, connector: Connector, supervisor: Supervisor) {
    const { name, authProvider, capacity, maxConcurrency } = settings
    this.settings = settings
    this.connector = connector
    this.supervisor = supervisor
    this.ignored = new Set(settings.ignoreHeaders.map((header) => header.toLowerCase()))
    this.accounts = new Recent(Math.min(capacity + maxConcurrency, 1_000_000))
    this.shared =
      typeof authProvider === "object" ? { oauth: new OAuthAccount(name, connector, authProvider) } : undefined
  }

  check(identity: Identity | undefined): Result.Result<Checked, RequestError> {
    const { kind, protocol } = this.connector
    return Result.mapError(checkIdentity(identity, kind === "http" && protocol !== "modern"), (problem) =>
      identityError(this.settings.name, problem)
    )
  }

  /** Whether an identity's headers are the same for every call. */
  get isStatic(): boolean {
    const { headers, onUnauthorized, authProvider } = this.settings
    return !headers && !onUnauthorized && !authProvider
  }

  /** The caller as it is without the provider. */
  unprovided(who: Checked): Caller {
    return this.merge(who, undefined, this.epoch)
  }

  /** Runs the provider, and no OAuth: enough to know the key. */
  identify(who: Checked): Effect.Effect<Caller, HookError> {
    const { name, headers: provider } = this.settings
    if (!provider) return Effect.sync(() => this.unprovided(who))
    return Effect.suspend(() => {
      const { epoch } = this
      const provided = withServices(
        runCallback(() => provider(who.identity)),
        this.supervisor.context
      )
      return asHook(provided, name, "headers").pipe(
        Effect.flatMap((headers) => this.checked(headers, "headers")),
        Effect.map((headers) => this.merge(who, headers, epoch))
      )
    })
  }

  /** Runs the provider outside the caller's fiber. Fails if it means another session there. */
  identifyAgain(known: Caller): Effect.Effect<Caller, HookError | Cause.NoSuchElementError> {
    return (this.settings.headers ? this.identify(known.who) : Effect.succeed(known)).pipe(
      Effect.filterOrFail((caller) => caller.key === known.key || known.key === ANY_KEY),
      Effect.map((caller) => ({ ...caller, given: { ...known.given, ...caller.given } }))
    )
  }

  /** The caller as it is now, if a refresh has finished since it read its headers. That token may have expired too. */
  sinceRefreshed(known: Caller): Effect.Effect<Caller | undefined> {
    return Effect.suspend(() => {
      const { epoch } = this
      if (epoch === known.epoch) return Effect.undefined
      const account = this.accountOf(known)
      if (!account.last || account.last.epoch <= known.epoch) return Effect.undefined
      return this.identifyAgain(known).pipe(
        Effect.flatMap((caller) => this.authenticate({ ...caller, epoch })),
        Effect.timeout(BACKGROUND_PROVIDER_TIMEOUT),
        Effect.orElseSucceed(() => undefined)
      )
    })
  }

  /** Puts in the current credentials. Those of a `refreshed` account are taken whatever the caller presented. */
  authenticate(caller: Caller, refreshed?: Account): Effect.Effect<Caller, HookError | RequestError> {
    const { name, onUnauthorized, authProvider } = this.settings
    if (!onUnauthorized && !authProvider) return Effect.succeed(caller)
    const account = refreshed ?? this.accountOf(caller)
    const { replacement } = account
    const applies =
      replacement &&
      (refreshed || replacement.refused.some((refused) => agreeIn(replacement.headers, refused, caller.given)))
    const headers = applies ? { ...caller.given, ...replacement.headers } : caller.given
    if (!authProvider) return Effect.succeed({ ...caller, headers })
    return this.oauthOf(account, caller).pipe(
      Effect.flatMap((oauth) => oauth.accessToken),
      Effect.flatMap((token) => {
        if (token === undefined) return Effect.succeed({ ...caller, headers })
        return FIELD_VALUE.test(token)
          ? Effect.succeed({ ...caller, headers: { ...headers, authorization: `Bearer ${token}` } })
          : Effect.fail(hookError(name, "authProvider", undefined, "gave a token that HTTP cannot carry"))
      })
    )
  }

  /**
   * The headers for a request that no caller makes: the provider's, unless it fails or means another session
   * outside its caller, and then the last that the server accepted.
   */
  inBackground<A, E>(
    accepted: Caller,
    send: (headers: HeaderMap) => Effect.Effect<A, E>,
    isRefusal: (error: E) => boolean
  ): Effect.Effect<A, E> {
    if (this.isStatic) return send(accepted.headers)
    const fresh = this.identifyAgain(accepted).pipe(
      Effect.flatMap((caller) => this.authenticate(caller)),
      Effect.map((caller) => ({ ...accepted.headers, ...caller.headers })),
      Effect.timeout(BACKGROUND_PROVIDER_TIMEOUT),
      Effect.orElseSucceed(() => accepted.headers)
    )
    return Effect.flatMap(fresh, (headers) =>
      Effect.catchIf(
        send(headers),
        (error) => isRefusal(error) && !sameHeaders(headers, accepted.headers),
        () => send(accepted.headers)
      )
    )
  }

  canRefresh({ status, reason }: Unauthorized): boolean {
    const { onUnauthorized, authProvider } = this.settings
    if (reason === "insufficient-scope") return authProvider !== undefined
    return reason === "unauthenticated" && status === 401 && (authProvider ?? onUnauthorized) !== undefined
  }

  /** Joins the account's refresh if one is running, or has finished since the caller read its headers. */
  refresh(caller: Caller, error: Unauthorized): Refresh {
    return Effect.suspend(() => {
      const account = this.accountOf(caller)
      if (account.running) return account.running
      if (account.last && account.last.epoch > caller.epoch) return account.last.outcome
      const { name, requestTimeout, authProvider } = this.settings
      const late = (): HookError =>
        hookError(name, authProvider ? "authProvider" : "onUnauthorized", undefined, `took over ${requestTimeout} ms`)
      const id = accountId(caller)
      if (!this.shared) this.refreshing.set(id, account)
      const fiber = Effect.yieldNow.pipe(
        Effect.andThen(this.renew(account, caller, error)),
        Effect.as(account),
        Effect.timeoutOrElse({ duration: requestTimeout, orElse: () => Effect.fail(late()) }),
        Effect.onExit((outcome) =>
          Effect.sync(() => {
            account.running = undefined
            account.last = { epoch: ++this.epoch, outcome }
            // A logout meanwhile has dropped it for good.
            if (this.refreshing.get(id) !== account) return
            this.refreshing.delete(id)
            this.accounts.set(id, account)
          })
        ),
        (refresh) => this.supervisor.fork("refresh", refresh)
      )
      account.running = Fiber.join(fiber)
      return account.running
    })
  }

  /** Drops what refreshes left for the keys with this prefix. */
  forget(prefix: string): void {
    this.accounts.deleteWithPrefix(prefix)
    for (const id of this.refreshing.keys()) if (id.startsWith(prefix)) this.refreshing.delete(id)
  }

  private merge(who: Checked, provided: HeaderMap | undefined, epoch: number): Caller {
    const given = { ...this.connector.headers, ...provided, ...who.headers }
    return { who, key: keyOf(who.identity, given, this.ignored), given, headers: given, epoch }
  }

  private renew(account: Account, caller: Caller, error: Unauthorized): Effect.Effect<void, Effect.Error<Refresh>> {
    const { name, onUnauthorized, authProvider } = this.settings
    if (authProvider) {
      return Effect.flatMap(this.oauthOf(account, caller), (oauth) =>
        oauth.authorize(caller.headers.authorization, error)
      )
    }
    const hook = runCallback<unknown, never>(() => onUnauthorized?.({ identity: caller.who.identity, error }))
    return asHook(Effect.scoped(hook), name, "onUnauthorized").pipe(
      Effect.flatMap((answer) => this.checked(answer, "onUnauthorized")),
      Effect.map((headers) => {
        const earlier = account.replacement?.refused.filter((refused) => !agreeIn(headers, refused, caller.given)) ?? []
        account.replacement = { refused: [caller.given, ...earlier].slice(0, MAX_REFUSED), headers }
      })
    )
  }

  private accountOf(caller: Caller): Account {
    const id = accountId(caller)
    return this.shared ?? this.refreshing.get(id) ?? this.accounts.get(id) ?? this.accounts.set(id, {})
  }

  private oauthOf(account: Account, caller: Caller): Effect.Effect<OAuthAccount, HookError | RequestError> {
    const { name, authProvider } = this.settings
    if (account.oauth) return Effect.succeed(account.oauth)
    const { identity } = caller.who
    const { principal } = identity
    if (principal === undefined || typeof authProvider !== "function") {
      return Effect.fail(identityError(name, "authProvider is a function, so the identity needs a principal"))
    }
    const made = runCallback<OAuthClientProvider, never>(() => authProvider({ ...identity, principal }))
    return asHook(withServices(made, this.supervisor.context), name, "authProvider").pipe(
      Effect.filterOrFail(isOAuthProvider, () =>
        hookError(name, "authProvider", undefined, "gave no OAuthClientProvider")
      ),
      Effect.map((provider) => {
        account.oauth ??= new OAuthAccount(name, this.connector, provider)
        return account.oauth
      })
    )
  }

  private checked(answer: unknown, hook: "headers" | "onUnauthorized"): Effect.Effect<HeaderMap, HookError> {
    return Effect.mapError(Effect.fromResult(readHeaders(answer)), (problem) =>
      hookError(this.settings.name, hook, undefined, `gave headers that are refused: ${problem}`)
    )
  }
}

/** Ending a session has five seconds in all, so a slow provider must leave time for the fallback. */
const BACKGROUND_PROVIDER_TIMEOUT = 2000

/** Each of a user's handles may hold the token of the time when it was made. */
const MAX_REFUSED = 16

/** Whether `a` and `b` agree in the headers that `names` has. */
const agreeIn = (names: HeaderMap, a: HeaderMap, b: HeaderMap): boolean =>
  Object.keys(names).every((header) => a[header] === b[header])

const sameHeaders = (a: HeaderMap, b: HeaderMap): boolean => agreeIn({ ...a, ...b }, a, b)
