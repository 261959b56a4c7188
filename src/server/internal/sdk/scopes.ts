import * as Sdk from "@modelcontextprotocol/server"
import { Effect } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import { isRequest } from "../backend/messages.ts"
import { type HttpRefusal, refusalFrom } from "../http/refusal.ts"

const metadataUrlOf = ({ resourceMetadataUrl, resource }: Sdk.AuthInfo): string | undefined =>
  resourceMetadataUrl ??
  (resource?.protocol.startsWith("http") ? Sdk.getOAuthProtectedResourceMetadataUrl(resource) : undefined)

/** An `McpServer` leaves it to its HTTP transport to enforce a tool's `scopeChallenge`. */
export const checkScopes = Effect.fnUntraced(function* (
  resolve: Sdk.ScopeChallengeHandler,
  messages: ReadonlyArray<Sdk.JSONRPCMessage>,
  authInfo: Sdk.AuthInfo | undefined
): Effect.fn.Return<void, HttpRefusal> {
  for (const request of messages.filter(isRequest)) {
    const challenge = yield* Effect.orDie(runCallback(() => resolve(authInfo ? { request, authInfo } : { request })))
    if (challenge === undefined) continue
    const description = challenge.errorDescription ?? "Insufficient scope"
    const error = new Sdk.OAuthError(Sdk.OAuthErrorCode.InsufficientScope, description)
    const resourceMetadataUrl = authInfo && metadataUrlOf(authInfo)
    const options = { requiredScopes: [...challenge.scopes], ...(resourceMetadataUrl && { resourceMetadataUrl }) }
    return yield* Effect.flip(Effect.promise(() => refusalFrom(Sdk.bearerAuthChallengeResponse(error, options))))
  }
})
