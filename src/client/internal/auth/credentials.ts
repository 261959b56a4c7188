/** Which headers a request carries: a call's, and one that the pool sends by itself. */
import { type Cause, Effect } from "effect"
import type { HeaderMap } from "../../../protocol/headers.ts"
import type { HookError, SessionError, Unauthorized } from "../../../transport/Failures.ts"
import type { Fault } from "../../../transport/internal/channel.ts"
import { refusesCredentials } from "../../../transport/internal/faultTraits.ts"
import type { Hooks } from "../hooks.ts"
import type { Settings } from "../settings.ts"
import type { Accounts } from "./accounts.ts"
import { ANY_KEY, agreeIn, type CheckedIdentity, keyOf, type ResolvedIdentity } from "./identity.ts"

export type SendWithHeaders<A> = (headers: HeaderMap) => Effect.Effect<A, Fault>

export interface Credentials {
  /** The identity with the endpoint's headers and its own, and without asking the `headers` provider. */
  readonly withoutProvider: (checked: CheckedIdentity) => ResolvedIdentity
  /** Runs the `headers` provider, and no OAuth: enough to know the session key. */
  readonly resolve: (checked: CheckedIdentity) => Effect.Effect<ResolvedIdentity, HookError>
  /** Runs the provider again, outside the caller's fiber. Fails if its headers mean another session there. */
  readonly resolveAgain: (
    known: ResolvedIdentity
  ) => Effect.Effect<ResolvedIdentity, HookError | Cause.NoSuchElementError>
  /** `known` with new credentials if a refresh has finished since it read its headers, and otherwise `known` itself. */
  readonly current: (known: ResolvedIdentity) => Effect.Effect<ResolvedIdentity>
  /** `known` with the latest credentials, after a refresh if there is a `refusal` that one may cure. */
  readonly renew: (known: ResolvedIdentity, refusal: Unauthorized | undefined) => Effect.Effect<ResolvedIdentity>
  /** Sends a request that no call makes, with the provider's headers, or else the last that the server `accepted`. */
  readonly sendInBackground: <A>(accepted: ResolvedIdentity, send: SendWithHeaders<A>) => Effect.Effect<A, Fault>
  /**
   * Sends a message that belongs to a call, whose token may have expired while it ran or while a person thought. On a
   * refusal it tries a token that has been refreshed since. Then it refreshes, if `judge` gives a failure that allows
   * that, and ends with `lastResort`.
   */
  readonly sendForCall: (
    caller: ResolvedIdentity,
    send: SendWithHeaders<void>,
    judge: (fault: Fault) => SessionError | undefined,
    lastResort: Effect.Effect<void, Fault>
  ) => Effect.Effect<void, Fault>
}

/** Ending a session has five seconds in all, so a slow provider must leave time for the fallback. */
const BACKGROUND_PROVIDER_TIMEOUT = 2000

export const makeCredentials = (settings: Settings, hooks: Hooks, accounts: Accounts): Credentials => {
  const { headers: provider, onUnauthorized, authProvider, connector } = settings
  const ignored = new Set(settings.ignoreHeaders.map((header) => header.toLowerCase()))

  const merge = ({ identity, ownHeaders }: CheckedIdentity, provided: HeaderMap, epoch: number): ResolvedIdentity => {
    const presented = { ...connector.headers, ...provided, ...ownHeaders }
    return { identity, ownHeaders, key: keyOf(identity, presented, ignored), presented, headers: presented, epoch }
  }

  /** Whether an identity's headers are the same for every call. */
  const isStatic = !provider && !onUnauthorized && !authProvider

  const resolve: Credentials["resolve"] = (checked) => {
    if (isStatic) return Effect.succeed(merge(checked, {}, 0))
    return Effect.suspend(() => {
      const epoch = accounts.epoch()
      const provided = provider ? hooks.headers("headers", () => provider(checked.identity)) : Effect.succeed({})
      return Effect.map(provided, (headers) => merge(checked, headers, epoch))
    })
  }

  const resolveAgain: Credentials["resolveAgain"] = (known) =>
    (provider ? resolve(known) : Effect.succeed(known)).pipe(
      Effect.filterOrFail((caller) => caller.key === known.key || known.key === ANY_KEY),
      Effect.map((caller) => ({ ...caller, presented: { ...known.presented, ...caller.presented } }))
    )

  /** `known` with the latest headers and credentials, or `known` itself if they cannot be had in time. */
  const latest = (known: ResolvedIdentity): Effect.Effect<ResolvedIdentity> => {
    const epoch = accounts.epoch()
    return resolveAgain(known).pipe(
      Effect.flatMap((caller) => accounts.authenticate({ ...caller, epoch })),
      Effect.timeout(BACKGROUND_PROVIDER_TIMEOUT),
      Effect.orElseSucceed(() => known)
    )
  }

  const current: Credentials["current"] = (known) =>
    Effect.suspend(() => (accounts.wasRefreshedSince(known) ? latest(known) : Effect.succeed(known)))

  return {
    withoutProvider: (checked) => merge(checked, {}, accounts.epoch()),
    resolve,
    resolveAgain,
    current,
    renew: Effect.fnUntraced(function* (known, refusal) {
      if (refusal && accounts.canRefresh(refusal)) yield* Effect.ignore(accounts.refresh(known, refusal))
      return isStatic ? known : yield* latest(known)
    }),
    sendInBackground: (accepted, send) => {
      if (isStatic) return send(accepted.headers)
      return Effect.flatMap(latest(accepted), (caller) => {
        const headers = { ...accepted.headers, ...caller.headers }
        const isNew = !agreeIn(headers, headers, accepted.headers)
        const refusesNew = (fault: Fault): boolean => isNew && refusesCredentials(fault)
        return Effect.catchIf(send(headers), refusesNew, () => send(accepted.headers))
      })
    },
    sendForCall: (first, send, judge, lastResort) => {
      const refresh = (caller: ResolvedIdentity, fault: Fault): Effect.Effect<void, Fault> => {
        const error = judge(fault)
        const canRefresh = error?._tag === "Unauthorized" && accounts.canRefresh(error)
        return canRefresh ? Effect.andThen(Effect.ignore(accounts.refresh(caller, error)), lastResort) : lastResort
      }
      return Effect.catchIf(send(first.headers), refusesCredentials, (fault) =>
        Effect.flatMap(current(first), (caller) =>
          caller === first
            ? refresh(first, fault)
            : Effect.catchIf(send(caller.headers), refusesCredentials, (fault) => refresh(caller, fault))
        )
      )
    }
  }
}
