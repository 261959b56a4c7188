/** The `auth` option: names a caller by its OAuth bearer token. */
import type { AuthInfo } from "@modelcontextprotocol/server"
import { Clock, Effect, Predicate, Schema } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import type { AuthSettings } from "../settings.ts"
import type { Telemetry } from "../telemetry.ts"
import { type Admission, describeError, Principal } from "./admission.ts"
import { type HttpRefusal, retryLater, unauthorized } from "./refusal.ts"
import type { RoundTrip } from "./roundTrip.ts"

const BEARER = /^Bearer +(\S{1,16384})$/i
const VERIFY_TIMEOUT = 10_000

const isVerified = Schema.is(
  Schema.Struct({
    principal: Principal,
    scopes: Schema.optional(Schema.Array(Schema.String)),
    clientId: Schema.optional(Schema.String),
    // A time in milliseconds would pass for the far future, and the token would never expire.
    expiresAt: Schema.optional(Schema.Finite.check(Schema.isLessThan(1e12)))
  })
)

const invalidToken: Effect.Effect<never, HttpRefusal> = Effect.failSync(() => unauthorized('error="invalid_token"'))

/** Gives the principal, and leaves the token's `authInfo` in `http.mount` for the handlers. */
export const makeCheckToken = (
  { resource, metadataUrl, verify }: AuthSettings,
  anonymous: boolean,
  warn: Telemetry["warn"]
): ((http: RoundTrip) => Admission) => {
  // A 401 would make the client throw away a token that may be good.
  const undecided = (error: unknown): Effect.Effect<never, HttpRefusal> => {
    const advice = "For a bad token it must give nothing."
    warn("verify", `auth.verify failed with ${describeError(error)}, so the caller got 503. ${advice}`)
    return Effect.fail(retryLater(503, "The server cannot check the token now. Try again shortly."))
  }

  return Effect.fnUntraced(function* (http) {
    const { authorization } = http.headers
    if (authorization === undefined && anonymous) return undefined
    const token = BEARER.exec(authorization ?? "")?.[1]
    if (token === undefined) return yield* Effect.fail(unauthorized())
    const verified = yield* runCallback(() => verify({ token })).pipe(
      Effect.timeout(VERIFY_TIMEOUT),
      Effect.catchDefect(Effect.fail),
      Effect.catch(undecided)
    )
    if (Predicate.isNullish(verified)) return yield* invalidToken
    if (!isVerified(verified)) {
      const expected = "{ principal: string, scopes?: string[], clientId?: string, expiresAt?: epoch seconds }"
      warn("verified", `auth.verify gave something other than ${expected}, so the caller got 401.`)
      return yield* invalidToken
    }
    const { principal, scopes = [], clientId = principal, expiresAt } = verified
    if (expiresAt !== undefined && expiresAt * 1000 <= (yield* Clock.currentTimeMillis)) return yield* invalidToken
    const authInfo: AuthInfo = {
      token,
      clientId,
      scopes: [...scopes],
      ...(expiresAt !== undefined && { expiresAt }),
      resource: new URL(resource),
      resourceMetadataUrl: metadataUrl.href
    }
    http.mount = { ...http.mount, authInfo }
    return principal
  })
}
