/** Replaces a refused token. A refresh token may be good for one use, so it is read, used and replaced under the lock. */
import {
  type AuthorizationServerMetadata,
  type OAuthClientInformationMixed,
  OAuthError,
  refreshAuthorization
} from "@modelcontextprotocol/client"
import { Effect } from "effect"
import { LoginFailure, loginCommand, reasonOf } from "./failure.ts"
import { type Grant, type Login, readLogin, withLock, writeLogin } from "./loginFile.ts"
import { request } from "./request.ts"
import { keptOf } from "./tokens.ts"

/** After these answers the refresh token will never work. After any other, it is kept for the next try. */
const FINAL = new Set(["invalid_grant", "invalid_client", "unauthorized_client"])

const loginNeeded = (server: string, login: Login | undefined): LoginFailure => {
  const problem = login ? "The login has expired" : "The server needs a login"
  return new LoginFailure({ message: `${problem}. Run: ${loginCommand(server, login?.flags)}` })
}

const exchange = Effect.fnUntraced(function* (login: Login, grant: Grant, refreshToken: string) {
  const { server, flags } = login
  const tokens = yield* request((fetchFn) =>
    refreshAuthorization(grant.authorizationServer, {
      ...(grant.metadata !== undefined && { metadata: grant.metadata as AuthorizationServerMetadata }),
      ...(grant.resource !== undefined && { resource: grant.resource }),
      clientInformation: grant.client as OAuthClientInformationMixed,
      refreshToken,
      fetchFn
    })
  ).pipe(
    Effect.catch(({ cause }) => {
      if (cause instanceof OAuthError && FINAL.has(cause.code)) {
        return Effect.andThen(writeLogin({ server, flags }), Effect.fail(loginNeeded(server, login)))
      }
      const message = `The login was not refreshed: ${reasonOf(cause)}. If this lasts, run: ${loginCommand(server, flags)}`
      return Effect.fail(new LoginFailure({ message }))
    })
  )
  const kept = yield* keptOf(server, tokens)
  yield* writeLogin({ server, flags, grant: { ...grant, ...kept } })
  return kept.accessToken
})

/** Gives the stored token if it is not `refused`, and otherwise a new one. */
export const replaceToken = (server: string, refused: string | undefined): Effect.Effect<string, LoginFailure> => {
  const storedOr = (refresh: typeof exchange): Effect.Effect<string, LoginFailure> =>
    Effect.flatMap(readLogin(server), (login) => {
      const grant = login?.grant
      if (grant && grant.accessToken !== refused) return Effect.succeed(grant.accessToken)
      if (!login || !grant?.refreshToken) return Effect.fail(loginNeeded(server, login))
      return refresh(login, grant, grant.refreshToken)
    })
  // The second read finds the token of a process that held the lock meanwhile.
  return storedOr(() => withLock(server, storedOr(exchange)))
}
