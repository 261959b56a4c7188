/** A `SessionHost` from the options of `createSessionHost`, which loads this file when it is first called. */
import { Effect, Schema, type Scope } from "effect"
import type { InvalidConfig } from "../../core/Errors.ts"
import { runAbortable, runCallback } from "../../core/internal/callback.ts"
import * as Opt from "../../core/internal/options.ts"
import type * as Server from "../../server/Conversations.ts"
import { withSchema } from "../../server/internal/conversation/typed.ts"
import { SUBJECT } from "../../server/internal/settings.ts"
import { SessionHost } from "../../server/SessionHost.ts"

const callback = Opt.optional(Opt.callback<(conversation: object) => unknown>())
const schema = Opt.optional(Opt.field<unknown>("a Schema", Schema.isSchema))
const fields = { data: schema, create: callback, open: callback, close: callback, delete: callback }

/** The same callbacks, as `SessionHost` takes them. */
const toEffects = Effect.fnUntraced(function* (given: unknown): Effect.fn.Return<unknown, InvalidConfig> {
  const { data, create, open, close, delete: remove } = yield* Opt.read(SUBJECT, fields, given, "conversations.")
  if (close && !open) return yield* Opt.invalid(SUBJECT, "conversations.open", "given with conversations.close")
  const effects: Server.Conversations = {
    create: create && ((conversation) => runCallback(() => create(conversation))),
    open:
      open &&
      ((conversation) =>
        Effect.acquireRelease(
          runCallback(() => open(conversation)),
          (value) => Effect.orDie(runCallback(() => close?.({ ...conversation, value })))
        )),
    // Only `delete` can be given up on, so only it needs a signal.
    delete: remove && ((orphan) => runAbortable((signal) => remove({ ...orphan, signal })))
  }
  return withSchema({ data, ...effects })
})

export const makeHost = (options: {
  readonly conversations?: unknown
}): Effect.Effect<SessionHost.Service, InvalidConfig, Scope.Scope> =>
  Effect.flatMap(toEffects(options.conversations), (conversations) =>
    SessionHost.make({ ...options, conversations } as SessionHost.Options)
  )
