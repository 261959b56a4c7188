/** One login in the browser, by the SDK's `auth`. Nothing is stored before it has succeeded. */
import {
  auth,
  type OAuthClientProvider,
  type OAuthDiscoveryState,
  type OAuthTokens,
  type StoredOAuthClientInformation
} from "@modelcontextprotocol/client"
import { Console, Duration, Effect } from "effect"
import { excerpt, mask } from "../../../transport/internal/secrets.ts"
import { openBrowser } from "./browser.ts"
import { type Callback, listenForCallback } from "./callback.ts"
import { challengeOf } from "./challenge.ts"
import { LoginFailure, type LoginFlags, reasonOf } from "./failure.ts"
import { serverOf, withLock, writeLogin } from "./loginFile.ts"
import { request } from "./request.ts"
import { keptOf } from "./tokens.ts"

/** What the SDK has handed over so far. */
interface Progress {
  discovery?: OAuthDiscoveryState
  resource?: string
  client?: StoredOAuthClientInformation
  verifier?: string
  link?: URL
  tokens?: OAuthTokens
}

const providerOf = (callback: Callback, progress: Progress): OAuthClientProvider => {
  const save =
    <K extends keyof Progress>(key: K) =>
    (value: Progress[K]): void => {
      progress[key] = value
    }
  return {
    redirectUrl: callback.url,
    clientMetadata: {
      client_name: "mcp-sessions",
      redirect_uris: [callback.url],
      grant_types: ["authorization_code", "refresh_token"],
      response_types: ["code"],
      token_endpoint_auth_method: "none"
    },
    // The SDK's warnings quote the authorization server's answers.
    sdkLogger: { warn: () => {} },
    state: () => callback.state,
    discoveryState: () => progress.discovery,
    saveDiscoveryState: save("discovery"),
    saveResourceUrl: save("resource"),
    clientInformation: () => progress.client,
    saveClientInformation: save("client"),
    codeVerifier: () => progress.verifier ?? "",
    saveCodeVerifier: save("verifier"),
    redirectToAuthorization: save("link"),
    tokens: () => undefined,
    saveTokens: save("tokens")
  }
}

export const logIn = Effect.fnUntraced(function* (url: URL, flags: LoginFlags, timeout: Duration.Duration) {
  const server = serverOf(url)
  const failure = (reason: string): LoginFailure =>
    new LoginFailure({ message: `Cannot log in to ${server}: ${reason}.` })
  const challenge = yield* challengeOf(url)
  const callback = yield* listenForCallback(flags.callbackPort ?? 0)

  const secret = process.env.MCP_SESSIONS_CLIENT_SECRET
  const progress: Progress =
    flags.clientId === undefined
      ? {}
      : { client: { client_id: flags.clientId, ...(secret && { client_secret: secret }) } }
  const scope = flags.scope ?? challenge.scope
  const runAuth = (answer: { readonly authorizationCode?: string; readonly iss?: string }) =>
    request((fetchFn) =>
      auth(providerOf(callback, progress), {
        serverUrl: url,
        fetchFn,
        ...(scope && { scope }),
        ...(challenge.resourceMetadataUrl && { resourceMetadataUrl: new URL(challenge.resourceMetadataUrl) }),
        ...answer
      })
    ).pipe(
      Effect.mapError(({ cause }) => {
        const reason = mask(reasonOf(cause), [answer.authorizationCode, progress.client?.client_secret])
        if (!progress.discovery || progress.client) return failure(reason)
        return failure(
          progress.discovery.resourceMetadata || progress.discovery.authorizationServerMetadata
            ? `${reason}. If clients must be registered beforehand, give --client-id`
            : "it wants credentials, but offers no OAuth. Give the proxy a --header"
        )
      })
    )

  yield* runAuth({})
  const { link } = progress
  // The system would hand any other scheme to whichever program has claimed it.
  if (link?.protocol !== "https:" && link?.protocol !== "http:")
    return yield* failure("its login page is no web address")
  yield* Console.error(`To log in to ${server}, open this link:\n${link.href}`)
  yield* openBrowser(link.href).pipe(
    Effect.flatMap((opened) =>
      opened ? Effect.void : Console.error("No browser could be started. Open the link yourself.")
    ),
    Effect.forkScoped
  )

  const query = yield* Effect.timeoutOrElse(callback.query, {
    duration: timeout,
    orElse: () => failure(`the browser did not come back in ${Duration.format(timeout)}. Try again, or raise --timeout`)
  })
  const [authorizationCode, iss, error] = [query.get("code"), query.get("iss"), query.get("error")]
  if (error !== null || !authorizationCode) {
    const detail = [error ?? "no code", query.get("error_description")].filter(Boolean).join(": ")
    return yield* failure(`the login was denied (${excerpt(detail, 200)})`)
  }
  yield* runAuth({ authorizationCode, ...(iss !== null && { iss }) })

  const { tokens, client, discovery, resource } = progress
  if (!tokens || !client || !discovery) return yield* failure("the authorization server gave no token")
  const grant = {
    ...(yield* keptOf(server, tokens)),
    authorizationServer: discovery.authorizationServerUrl,
    metadata: discovery.authorizationServerMetadata,
    resource,
    client
  }
  yield* withLock(server, writeLogin({ server, flags, grant }))
}, Effect.scoped)
