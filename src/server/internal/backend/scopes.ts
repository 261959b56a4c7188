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
import { runCallback } from "../../../core/internal/callback.ts"
import { type HttpRefusal, refusalFrom } from "../http/refusal.ts"

const metadataUrlOf = (authInfo: AuthInfo | undefined): string | undefined =>
  authInfo?.resourceMetadataUrl ??
  (authInfo?.resource?.protocol.startsWith("http")
    ? getOAuthProtectedResourceMetadataUrl(authInfo.resource)
    : undefined)

/** An `McpServer` leaves it to its HTTP transport to enforce a tool's `scopeChallenge`. */
export const checkScopes = Effect.fnUntraced(function* (
  resolve: ScopeChallengeHandler,
  request: JSONRPCRequest,
  authInfo: AuthInfo | undefined
): Effect.fn.Return<void, HttpRefusal> {
  const challenge = yield* Effect.orDie(runCallback(() => resolve(authInfo ? { request, authInfo } : { request })))
  if (challenge === undefined) return
  const error = new OAuthError(OAuthErrorCode.InsufficientScope, challenge.errorDescription ?? "Insufficient scope")
  const resourceMetadataUrl = metadataUrlOf(authInfo)
  const options = { requiredScopes: [...challenge.scopes], ...(resourceMetadataUrl && { resourceMetadataUrl }) }
  return yield* Effect.flip(Effect.promise(() => refusalFrom(bearerAuthChallengeResponse(error, options))))
})
