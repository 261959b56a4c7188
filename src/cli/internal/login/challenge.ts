/** Asks a server, with no token, whether it wants a login. */
import { discoverOAuthProtectedResourceMetadata } from "@modelcontextprotocol/client"
import { Effect, References, Schedule } from "effect"
import { SessionPool } from "../../../client/SessionPool.ts"
import { Endpoint } from "../../../transport/Endpoint.ts"
import { excerpt } from "../../../transport/internal/secrets.ts"
import { LoginFailure } from "./failure.ts"
import { serverOf } from "./loginFile.ts"
import { REQUEST_SECONDS, request } from "./request.ts"

/** What the server's `WWW-Authenticate` asks for. */
interface Challenge {
  readonly scope?: string | undefined
  readonly resourceMetadataUrl?: string | undefined
}

/** A pool's message starts with its name and the cause. The advice that follows is for programmers. */
const unreachable = ({ message }: Error): LoginFailure => {
  const cause = excerpt(message).replace(/\.( [A-Z].*)?$/, "")
  return new LoginFailure({ message: `Cannot log in to ${cause}. Check the URL, and that the server is running.` })
}

export const challengeOf = (url: URL): Effect.Effect<Challenge, LoginFailure> => {
  const server = serverOf(url)
  // A server may let anyone connect, and want a token only for some tools. Its metadata then shows that.
  const offered = request((fetchFn) => discoverOAuthProtectedResourceMetadata(url, {}, fetchFn)).pipe(
    Effect.as<Challenge>({}),
    Effect.mapError(() => new LoginFailure({ message: `${server} needs no login: it answers without a token.` }))
  )
  return SessionPool.make({
    name: server,
    endpoint: Endpoint.http(url.href, { fallback: "sse" }),
    requestTimeout: REQUEST_SECONDS * 1000,
    retry: Schedule.recurs(0)
  }).pipe(
    Effect.flatMap((pool) => pool.session().info),
    Effect.scoped,
    // The pool would log the failure that the command reports.
    Effect.provideService(References.MinimumLogLevel, "None"),
    Effect.matchEffect({
      onSuccess: () => offered,
      onFailure: (error) =>
        error._tag === "Unauthorized" ? Effect.succeed<Challenge>(error) : Effect.fail(unreachable(error))
    })
  )
}
