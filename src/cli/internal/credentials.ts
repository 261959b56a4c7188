/** Sends the tokens of `mcp-sessions login` to their servers. */
import { Effect } from "effect"
import type { HeaderMap } from "../../protocol/headers.ts"
import { hasOwnAuthorization, type OwnCredentials } from "../../proxy/settings.ts"
import { LoginFailure } from "./login/failure.ts"
import { makeLogins } from "./login/logins.ts"

const bearing = (token: string | undefined): HeaderMap =>
  token === undefined ? {} : { authorization: `Bearer ${token}` }

const OWN_TOKEN_REFUSED =
  "The server refused the Authorization header (HTTP 401). Correct it, or leave it out and log in."

export const makeLoginCredentials: Effect.Effect<OwnCredentials> = Effect.map(makeLogins, (logins) => ({
  headers: (entry) => (hasOwnAuthorization(entry) ? Effect.succeed({}) : Effect.map(logins.token(entry.url), bearing)),
  // Gives no headers, since the pool would go on sending them after a logout. The repeat asks `headers` again.
  renew: (entry, refused) =>
    hasOwnAuthorization(entry)
      ? Effect.fail(new LoginFailure({ message: OWN_TOKEN_REFUSED }))
      : Effect.as(logins.refresh(entry.url, refused.authorization?.replace(/^Bearer /, "")), {})
}))
