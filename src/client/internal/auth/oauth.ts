/** Drives the SDK's `auth`. No OAuth is done here. */
import {
  auth,
  computeScopeUnion,
  type FetchLike,
  isStrictScopeSuperset,
  type OAuthClientProvider,
  OAuthError
} from "@modelcontextprotocol/client"
import { Clock, Effect } from "effect"
import { fetch as undiciFetch } from "undici"
import { USER_AGENT } from "../../../protocol/headers.ts"
import { type HookError, Unauthorized } from "../../../transport/Failures.ts"
import { excerpt } from "../../../transport/internal/secrets.ts"
import type { Hooks } from "../hooks.ts"
import type { Settings } from "../settings.ts"

/** Starting a login again replaces its PKCE verifier, and breaks the link that the person is following. */
const LOGIN_WINDOW = 10 * 60_000

/** Calls `onRedirect` as well as the provider's own method. */
const observing = (provider: OAuthClientProvider, onRedirect: (url: URL) => void): OAuthClientProvider =>
  new Proxy({} as OAuthClientProvider, {
    get: (_, property) => {
      if (property === "redirectToAuthorization") {
        return (url: URL) => {
          onRedirect(url)
          return provider.redirectToAuthorization(url)
        }
      }
      const member: unknown = Reflect.get(provider, property)
      return typeof member === "function" ? member.bind(provider) : member
    }
  })

/** One provider, with the scope that it has asked for and the login that it waits for. */
export class OAuthAccount {
  private readonly settings: Pick<Settings, "name" | "connector">
  private readonly hooks: Hooks
  private readonly provider: OAuthClientProvider
  private scope: string | undefined
  private login:
    | { readonly error: Unauthorized; readonly token: string | undefined; readonly until: number }
    | undefined

  constructor(settings: Pick<Settings, "name" | "connector">, hooks: Hooks, provider: OAuthClientProvider) {
    this.settings = settings
    this.hooks = hooks
    this.provider = provider
  }

  get accessToken(): Effect.Effect<string | undefined, HookError> {
    return this.attempt(async () => (await this.provider.tokens())?.access_token)
  }

  /** Gets a token in place of the one in `refused`, the `authorization` header that met `error`. */
  readonly authorize = Effect.fnUntraced(
    { self: this },
    function* (refused: string | undefined, error: Unauthorized): Effect.fn.Return<void, HookError | Unauthorized> {
      const tokens = yield* this.attempt(async () => this.provider.tokens())
      const token = tokens?.access_token
      if (token !== undefined && refused !== `Bearer ${token}`) return
      const now = yield* Clock.currentTimeMillis
      const scope = computeScopeUnion(this.scope, error.status === 403 ? tokens?.scope : undefined, error.scope)
      const { login } = this
      const waits = login && login.token === token && login.until > now && scope === this.scope
      // While a step-up waits, the narrower grant can still be refreshed.
      if (waits && (error.status === 403 || login.error.status !== 403)) return yield* login.error
      this.scope = scope
      // A refresh cannot widen a grant.
      const authorizationUrl = yield* this.run(
        error,
        error.status === 403 && isStrictScopeSuperset(scope, tokens?.scope)
      )
      const current = yield* this.accessToken
      if (waits && authorizationUrl === undefined) this.login = { ...login, token: current }
      // A provider may finish the login by itself while it "redirects".
      if (authorizationUrl === undefined || (current !== undefined && current !== token)) return
      const required = new Unauthorized({
        reason: "login-required",
        message: `${this.settings.name}: a person must log in. Send them to this error's authorizationUrl, then call again.`,
        status: error.status,
        authorizationUrl,
        scope,
        resourceMetadataUrl: error.resourceMetadataUrl
      })
      this.login = { error: required, token: current, until: now + LOGIN_WINDOW }
      return yield* required
    }
  )

  /** Gives the URL where a person must log in, if one must. */
  private run(error: Unauthorized, forceReauthorization: boolean): Effect.Effect<string | undefined, HookError> {
    const { url, dispatcher, headers: own } = this.settings.connector
    const send = undiciFetch as unknown as (url: string | URL, init: object) => Promise<Response>
    return this.attempt(async (signal) => {
      const fetchFn: FetchLike = (target, init) => {
        // The endpoint's other headers may be credentials, which an authorization server must not get.
        const headers = {
          "user-agent": own["user-agent"] ?? USER_AGENT,
          ...Object.fromEntries(new Headers(init?.headers))
        }
        const request = { ...init, headers, signal }
        return dispatcher ? send(target, { ...request, dispatcher }) : fetch(target, request)
      }
      let redirect: string | undefined
      const provider = observing(this.provider, ({ href }) => {
        redirect = href
      })
      // The server may have moved to another authorization server since the provider saved what it discovered.
      // A provider that saves no discovery may not know the "discovery" scope, and would drop its tokens or throw.
      if (error.status === 401 && this.provider.discoveryState) await this.provider.invalidateCredentials?.("discovery")
      await auth(provider, {
        serverUrl: url as URL,
        fetchFn,
        forceReauthorization,
        ...(this.scope !== undefined && { scope: this.scope }),
        ...(error.resourceMetadataUrl !== undefined && { resourceMetadataUrl: new URL(error.resourceMetadataUrl) })
      })
      return redirect
    })
  }

  private attempt<A>(run: (signal: AbortSignal) => Promise<A>): Effect.Effect<A, HookError> {
    return Effect.tryPromise({
      try: run,
      catch: (cause) => {
        const problem = cause instanceof OAuthError ? `was refused with ${excerpt(cause.code, 60)}` : undefined
        return this.hooks.error("authProvider", problem, cause)
      }
    })
  }
}
