/** Decides when an OAuth provider is to be authorized. The flow itself is loaded when a server first refuses a call. */
import type { OAuthClientProvider } from "@modelcontextprotocol/client"
import { Clock, Effect } from "effect"
import { type HookError, Unauthorized } from "../../../transport/Failures.ts"
import { globalDispatcher } from "../../../transport/internal/http/globalDispatcher.ts"
import type { Hooks } from "../hooks.ts"
import type { Settings } from "../settings.ts"

/**
 * How long a login is not started again. That would replace its PKCE verifier, and break the link that the person is
 * following.
 */
const LOGIN_WINDOW = 10 * 60_000

const loadFlow = Effect.promise(() => {
  // The flow loads all of undici, which would otherwise install a dispatcher of its own.
  globalDispatcher()
  return import("./oauthFlow.ts")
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
      const { computeScopeUnion, isStrictScopeSuperset, runFlow } = yield* loadFlow
      const now = yield* Clock.currentTimeMillis
      const scope = computeScopeUnion(this.scope, error.status === 403 ? tokens?.scope : undefined, error.scope)
      const { login } = this
      const waits = login && login.token === token && login.until > now && scope === this.scope
      // While a step-up waits, the narrower grant can still be refreshed.
      if (waits && (error.status === 403 || login.error.status !== 403)) return yield* login.error
      this.scope = scope
      // A refresh cannot widen a grant.
      const forceReauthorization = error.status === 403 && isStrictScopeSuperset(scope, tokens?.scope)
      const authorizationUrl = yield* this.attempt((signal) =>
        runFlow(this.provider, this.settings.connector, { error, scope, forceReauthorization, signal })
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

  private attempt<A>(run: (signal: AbortSignal) => Promise<A>): Effect.Effect<A, HookError> {
    return Effect.catch(Effect.tryPromise(run), ({ cause }) =>
      Effect.flatMap(loadFlow, ({ problemOf }) => this.hooks.error("authProvider", problemOf(cause), cause))
    )
  }
}
