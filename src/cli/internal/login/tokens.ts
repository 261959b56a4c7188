import type { OAuthTokens } from "@modelcontextprotocol/client"
import { Effect } from "effect"
import { LoginFailure } from "./failure.ts"
import type { Grant } from "./loginFile.ts"

/** What is kept of a token endpoint's answer, if a proxy can send it as a bearer token. */
export const keptOf = (
  server: string,
  tokens: OAuthTokens
): Effect.Effect<Pick<Grant, "accessToken" | "refreshToken">, LoginFailure> =>
  /^[!-~]+$/.test(tokens.access_token) && tokens.token_type.toLowerCase() !== "dpop"
    ? Effect.succeed({ accessToken: tokens.access_token, refreshToken: tokens.refresh_token })
    : Effect.fail(new LoginFailure({ message: `The authorization server of ${server} gave no usable bearer token.` }))
