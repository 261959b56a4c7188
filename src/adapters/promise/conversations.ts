import { Effect } from "effect"
import type * as Server from "../../server/Conversations.ts"
import type { Conversation } from "../../server/Conversations.ts"
import type { Created, DataOf, DataSchema, WithData } from "../../server/internal/conversation/dataTypes.ts"
import { viewOf, withCurrent } from "../../server/internal/conversation/typed.ts"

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
