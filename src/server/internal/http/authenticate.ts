import { Effect, Predicate } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import type { Settings } from "../settings.ts"
import { type HttpRefusal, refusal, refusalFrom } from "./refusal.ts"
import type { RoundTrip } from "./roundTrip.ts"

const MAX_PRINCIPAL_LENGTH = 1024

/** Gives the principal, or nothing for an anonymous caller. */
type Admission = Effect.Effect<string | undefined, HttpRefusal>

const unauthorized = (): Effect.Effect<never, HttpRefusal> =>
  Effect.fail(refusal(401, "Unauthorized", undefined, { "www-authenticate": "Bearer" }))

const admit = (principal: unknown, mayBeAnonymous: boolean): Admission => {
  if (Predicate.isNullish(principal) && mayBeAnonymous) return Effect.succeed(undefined)
  const isValid = Predicate.isString(principal) && principal !== "" && principal.length <= MAX_PRINCIPAL_LENGTH
  return isValid ? Effect.succeed(principal) : unauthorized()
}

/** Names the caller. What the `principal` option fails with is never logged, because it may quote a token. */
export const makeAuthenticate = (
  { principal: identify, anonymous }: Pick<Settings, "principal" | "anonymous">,
  warn: (topic: string, message: string) => void
): ((http: RoundTrip) => Admission) => {
  const reportBug = (problem: string): Effect.Effect<never, HttpRefusal> => {
    warn("principal", `principal ${problem}, so the caller got 401. It is given a web Request, and must give a string.`)
    return unauthorized()
  }
  const onFailure = (error: unknown): Effect.Effect<never, HttpRefusal> => {
    if (error instanceof Response) return Effect.flip(Effect.promise(() => refusalFrom(error)))
    const isBug = error instanceof TypeError || error instanceof ReferenceError
    return isBug ? reportBug(`threw a ${error.name}`) : unauthorized()
  }
  return (http) => {
    const { principal: given, authInfo } = http.mount
    if (Predicate.isNotNullish(given) || !identify) return admit(given, true)
    const onSuccess = (principal: unknown): Admission =>
      Predicate.isNullish(principal) || Predicate.isString(principal)
        ? admit(principal, anonymous)
        : reportBug(`gave a value of type ${typeof principal}`)
    return runCallback(() => identify({ request: http.request(), authInfo })).pipe(
      Effect.catchDefect(Effect.fail),
      Effect.matchEffect({ onSuccess, onFailure })
    )
  }
}
