/** The first step of a call: whose it is, and which headers and `_meta` it carries. */
import { Effect, Predicate } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import type { SessionError } from "../../../transport/Failures.ts"
import type { Account } from "../auth/accounts.ts"
import { identityError, type ResolvedIdentity } from "../auth/identity.ts"
import type { Basics } from "../basics.ts"
import type { RequestContext } from "../connection/context.ts"
import type { Call, Source } from "./model.ts"
import { traceMeta } from "./tracing.ts"

/** After a refresh it runs again, with the refreshed account and the `_meta` from the first time. */
export type Identify = (
  call: Call,
  again?: { readonly account: Account | undefined; readonly meta: Params | undefined }
) => Effect.Effect<RequestContext, SessionError>

const ANOTHER_SESSION =
  "the provider's headers now mean another session than this lease's. Give a principal, or use ignoreHeaders"

export const makeIdentify = (parts: Basics<"settings" | "hooks" | "credentials" | "accounts">): Identify => {
  const { settings, hooks, credentials, accounts } = parts

  const anotherSession = (): SessionError => identityError(settings.name, ANOTHER_SESSION)

  const resolve = (source: Source, isRefreshed: boolean): Effect.Effect<ResolvedIdentity, SessionError> => {
    switch (source._tag) {
      case "Handle":
        return source.resolve
      case "Lease":
        return Effect.filterOrFail(source.resolve, ({ key }) => key === source.key, anotherSession)
      case "Hook": {
        const { caller } = source.trigger
        return isRefreshed
          ? Effect.orElseSucceed(credentials.resolveAgain(caller), () => caller)
          : credentials.current(caller)
      }
    }
  }

  const metaOf = Effect.fnUntraced(function* ({ source, options, isTraced }: Call) {
    const { meta: provider } = settings
    const provided =
      source._tag === "Hook"
        ? source.trigger.meta
        : provider && (yield* hooks.run("meta", () => provider(source.identity.identity)))
    if (provided !== undefined && !Predicate.isObject(provided)) return yield* hooks.error("meta", "gave no object")
    return { ...provided, ...(isTraced && (yield* traceMeta)), ...options.meta }
  })

  // Without callbacks nothing here waits, and the eager combinators then take no step of the fiber.
  return (call, again) => {
    const { source, options, services, onProgress, interceptor } = call
    const authenticated = Effect.flatMapEager(resolve(source, again !== undefined), (resolved) => {
      const presented = options.credentials && { ...resolved.presented, ...options.credentials }
      const own = presented ? { ...resolved, presented, headers: presented } : resolved
      return accounts.authenticate(own, again?.account)
    })
    return Effect.flatMapEager(authenticated, (caller) => {
      const headers = options.headers ? { ...caller.headers, ...options.headers } : caller.headers
      const hasMoreMeta = settings.meta || call.isTraced || source._tag === "Hook"
      const meta = !again && hasMoreMeta ? metaOf(call) : Effect.succeed((again ?? options).meta)
      const { handlers } = options
      return Effect.mapEager(meta, (meta) => ({
        caller,
        headers,
        meta,
        services,
        handlers,
        onProgress,
        peer: interceptor?.peer
      }))
    })
  }
}
