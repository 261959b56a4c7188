import {
  type AuthInfo,
  bearerAuthChallengeResponse,
  getOAuthProtectedResourceMetadataUrl,
  type JSONRPCRequest,
  OAuthError,
  OAuthErrorCode,
  type ScopeChallengeHandler
} from "@modelcontextprotocol/server"
import { Effect } from "effect"
import { settle } from "../settle.ts"
import { Refusal } from "./refusal.ts"

const metadataUrlOf = (authInfo: AuthInfo | undefined): string | undefined =>
  authInfo?.resourceMetadataUrl ??
  (authInfo?.resource?.protocol.startsWith("http")
    ? getOAuthProtectedResourceMetadataUrl(authInfo.resource)
    : undefined)

/** An `McpServer` leaves it to its HTTP transport to enforce a tool's `scopeChallenge`. */
export const checkScopes = (
  resolve: ScopeChallengeHandler,
  request: JSONRPCRequest,
  authInfo: AuthInfo | undefined
): Effect.Effect<void, Refusal> =>
  Effect.flatMap(Effect.orDie(settle(() => resolve(authInfo ? { request, authInfo } : { request }))), (challenge) => {
    if (challenge === undefined) return Effect.void
    const error = new OAuthError(OAuthErrorCode.InsufficientScope, challenge.errorDescription ?? "Insufficient scope")
    const resourceMetadataUrl = metadataUrlOf(authInfo)
    const options = { requiredScopes: [...challenge.scopes], ...(resourceMetadataUrl && { resourceMetadataUrl }) }
    return Effect.flip(Effect.promise(() => Refusal.from(bearerAuthChallengeResponse(error, options))))
  })
