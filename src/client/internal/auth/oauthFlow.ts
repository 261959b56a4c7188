/** Drives the SDK's `auth`. No OAuth is done here. */
import { auth, type FetchLike, type OAuthClientProvider, OAuthError } from "@modelcontextprotocol/client"
import { fetch as undiciFetch } from "undici"
import { USER_AGENT } from "../../../protocol/headers.ts"
import type { Unauthorized } from "../../../transport/Failures.ts"
import { excerpt } from "../../../transport/internal/secrets.ts"
import type { Settings } from "../settings.ts"

export { computeScopeUnion, isStrictScopeSuperset } from "@modelcontextprotocol/client"

interface Flow {
  /** The refusal that calls for a new token. */
  readonly error: Unauthorized
  readonly scope: string | undefined
  readonly forceReauthorization: boolean
  readonly signal: AbortSignal
}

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

const send = undiciFetch as unknown as (url: string | URL, init: object) => Promise<Response>

/** Gives the URL where a person must log in, if one must. */
export const runFlow = async (
  provider: OAuthClientProvider,
  { url, dispatcher, headers: own }: Settings["connector"],
  { error, scope, forceReauthorization, signal }: Flow
): Promise<string | undefined> => {
  const fetchFn: FetchLike = (target, init) => {
    // The endpoint's other headers may be credentials, which an authorization server must not get.
    const headers = { "user-agent": own["user-agent"] ?? USER_AGENT, ...Object.fromEntries(new Headers(init?.headers)) }
    const request = { ...init, headers, signal }
    return dispatcher ? send(target, { ...request, dispatcher }) : fetch(target, request)
  }
  let redirect: string | undefined
  const observed = observing(provider, ({ href }) => {
    redirect = href
  })
  // The server may have moved to another authorization server since the provider saved what it discovered.
  // A provider that saves no discovery may not know the "discovery" scope, and would drop its tokens or throw.
  if (error.status === 401 && provider.discoveryState) await provider.invalidateCredentials?.("discovery")
  await auth(observed, {
    serverUrl: url as URL,
    fetchFn,
    forceReauthorization,
    ...(scope !== undefined && { scope }),
    ...(error.resourceMetadataUrl !== undefined && { resourceMetadataUrl: new URL(error.resourceMetadataUrl) })
  })
  return redirect
}

/** Describes an authorization server's refusal, for a `HookError`. Any other cause gives nothing. */
export const problemOf = (cause: unknown): string | undefined =>
  cause instanceof OAuthError ? `was refused with ${excerpt(cause.code, 60)}` : undefined
