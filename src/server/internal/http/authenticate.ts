import { Effect, Predicate, Schema } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import type { Settings } from "../settings.ts"
import type { Telemetry } from "../telemetry.ts"
import { type Admission, describeError, Principal } from "./admission.ts"
import { makeCheckToken } from "./bearer.ts"
import { type HttpRefusal, refusalFrom, unauthorized } from "./refusal.ts"
import type { RoundTrip } from "./roundTrip.ts"

const isPrincipal = Schema.is(Principal)

const refuse: Effect.Effect<never, HttpRefusal> = Effect.failSync(() => unauthorized())

const admit = (principal: unknown, mayBeAnonymous: boolean): Admission => {
  if (Predicate.isNullish(principal) && mayBeAnonymous) return Effect.succeed(undefined)
  return isPrincipal(principal) ? Effect.succeed(principal) : refuse
}

/** The message of what the `principal` option fails with is never logged, because it may quote a token. */
const makeAskPrincipal = (
  identify: NonNullable<Settings["principal"]>,
  anonymous: boolean,
  warn: Telemetry["warn"]
): ((http: RoundTrip) => Admission) => {
  const reportBug = (problem: string): Admission => {
    warn("principal", `principal ${problem}, so the caller got 401. It is given a web Request, and must give a string.`)
    return refuse
  }
  const onSuccess = (principal: unknown): Admission =>
    Predicate.isNullish(principal) || Predicate.isString(principal)
      ? admit(principal, anonymous)
      : reportBug(`gave a value of type ${typeof principal}`)
  const onFailure = (error: unknown): Admission => {
    if (error instanceof Response) return Effect.flip(Effect.promise(() => refusalFrom(error)))
    const isBug = error instanceof TypeError || error instanceof ReferenceError
    return isBug ? reportBug(`threw a ${error.name}`) : refuse
  }
  const onDefect = (defect: unknown): Admission =>
    defect instanceof Response ? onFailure(defect) : reportBug(`died with a defect (${describeError(defect)})`)
  return (http) =>
    runCallback(() => identify({ request: http.request(), authInfo: http.mount.authInfo })).pipe(
      Effect.matchEffect({ onSuccess, onFailure }),
      Effect.catchDefect(onDefect)
    )
}

/** Names the caller: as the application that mounts the host has, or else by the option `auth` or `principal`. */
export const makeAuthenticate = (
  { principal, auth, anonymous }: Pick<Settings, "principal" | "auth" | "anonymous">,
  warn: Telemetry["warn"]
): ((http: RoundTrip) => Admission) => {
  const identify = auth
    ? makeCheckToken(auth, anonymous, warn)
    : principal && makeAskPrincipal(principal, anonymous, warn)
  return (http) =>
    identify && Predicate.isNullish(http.mount.principal) ? identify(http) : admit(http.mount.principal, true)
}
