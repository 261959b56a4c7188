import { Effect, Schema } from "effect"
import type { InvalidConfig } from "../../core/Errors.ts"
import { runAbortable, runCallback } from "../../core/internal/callback.ts"
import * as Opt from "../../core/internal/options.ts"
import type * as Server from "../../server/Conversations.ts"
import type { Conversation } from "../../server/Conversations.ts"
import type { Created, DataOf, DataSchema, WithData } from "../../server/internal/conversation/dataTypes.ts"
import { viewOf, withCurrent, withSchema } from "../../server/internal/conversation/typed.ts"
import { SUBJECT } from "../../server/internal/settings.ts"

type Awaitable<A> = A | PromiseLike<A>
type Current<A, Value> = Server.Conversations.Current<A, Value>

/** How the application makes and removes a conversation's state. Each callback may be async. */
export interface Conversations<Value = unknown> {
  /** Runs once per id, on first use. It may return JSON of up to 64 KiB, kept as `conversation.data`. */
  readonly create?: ((conversation: Omit<Conversation, "data">) => unknown) | undefined
  /** Gives what cannot be stored, such as a browser, on first use in each process. Handlers get it as `value`. */
  readonly open?: ((conversation: Conversation) => Awaitable<Value>) | undefined
  /** Runs once for each `open` that succeeded, when the conversation is unloaded or ends and no handler runs. */
  close?(conversation: Conversation & { readonly value: Value }): unknown
  /** May be repeated, and may follow a failed `create`. `signal` is aborted when it has timed out. */
  readonly delete?: ((conversation: Conversation & { readonly signal: AbortSignal }) => unknown) | undefined
}

export declare namespace Conversations {
  /** The same callbacks, typed by the schema `S` and by what `open` gives. */
  interface Options<S extends DataSchema = undefined, Value = undefined> {
    /** What `create` gives is stored as JSON by this schema, and decoded for the others. */
    readonly data?: S
    readonly create?:
      | ((conversation: Pick<Conversation, "id" | "principal">) => Awaitable<Created<NoInfer<S>>>)
      | undefined
    readonly open?: ((conversation: WithData<DataOf<NoInfer<S>>>) => Awaitable<Value>) | undefined
    readonly close?: ((conversation: NoInfer<Current<DataOf<S>, Value>>) => unknown) | undefined
    /** `data` is `undefined` if `create` never finished, or if what was stored no longer fits the schema. */
    readonly delete?:
      | ((conversation: WithData<DataOf<NoInfer<S>> | undefined> & { readonly signal: AbortSignal }) => unknown)
      | undefined
  }

  interface Typed<A, Value> extends Conversations<Value> {
    /** The conversation that a handler was given, typed. */
    readonly current: (conversation: Conversation) => Current<A, Value>
  }
}

export const Conversations = {
  /**
   * Typed callbacks, for the host's `conversations` option. Bad options fail the construction of that host.
   *
   * ```ts
   * import { agentServer, Conversations, createSessionHost } from "mcp-sessions/promise"
   *
   * const caches = Conversations.make({ open: () => new Set<string>(), close: ({ value }) => value.clear() })
   *
   * export const host = await createSessionHost({
   *   server: agentServer({
   *     name: "count",
   *     run: ({ request, conversation }) => `${caches.current(conversation).value.add(request).size} words so far`
   *   }),
   *   conversations: caches
   * })
   * ```
   */
  make: <S extends DataSchema = undefined, Value = undefined>(
    options: Conversations.Options<S, Value>
  ): Conversations.Typed<DataOf<S>, Value> => {
    const view = viewOf(options ?? {})
    return withCurrent(options, (conversation: Conversation) => Effect.runSync(view(conversation))) as never
  }
}

const callback = Opt.optional(Opt.callback<(conversation: object) => unknown>())
const schema = Opt.optional(Opt.field<unknown>("a Schema", Schema.isSchema))
const fields = { data: schema, create: callback, open: callback, close: callback, delete: callback }

/** The same callbacks, as `SessionHost` takes them. @internal */
export const toEffects = Effect.fnUntraced(function* (given: unknown): Effect.fn.Return<unknown, InvalidConfig> {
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
