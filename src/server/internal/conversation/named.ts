import { Effect } from "effect"
import type { HostError } from "../../HostError.ts"
import type { OpenOptions, SessionRegistry } from "../session/registry.ts"
import { requireOwners, type Settings } from "../settings.ts"
import type { Handler } from "./owner.ts"

/** The conversations of `multiTurn`, which clients name by id. */
export interface NamedConversations {
  /** `HostedSession.runHandler` on the conversation with this id, or without an id on a new one. */
  readonly runHandler: <A>(
    id: string | undefined,
    principal: string | undefined,
    handler: Handler<A, never>,
    cancellation: AbortSignal
  ) => Effect.Effect<A, HostError>
}

export const makeNamedConversations = (
  registry: SessionRegistry,
  settings: Pick<Settings, "principal" | "anonymous">
): NamedConversations => ({
  runHandler: Effect.fnUntraced(function* (id, principal, handler, cancellation) {
    // The host checks this when it starts, but cannot see an agent inside a factory that wraps it.
    if (principal === undefined) yield* Effect.orDie(requireOwners(settings, "multiTurn"))
    const options: OpenOptions = { kind: "conversation", principal, open: () => Effect.undefined }
    const session = yield* id ? registry.use(id, options) : registry.create(options)
    const turn = session.runHandler(handler, cancellation)
    if (id) return yield* turn
    // No client has the id of a new conversation yet, so one that never got as far as its first turn is of no use.
    return yield* Effect.onError(turn, () =>
      Effect.map(Effect.ignore(session.owner.end), () => session.close("closed"))
    )
  }, Effect.scoped)
})
