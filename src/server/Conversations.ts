import { Effect, type Schema, type Scope } from "effect"
import type { Created, DataOf, DataSchema, WithData } from "./internal/conversation/dataTypes.ts"
import { CurrentConversation, viewOf, withCurrent, withSchema } from "./internal/conversation/typed.ts"

/** The application's state for one connection: an agent's history, a browser, a temporary folder. */
export interface Conversation {
  /** A UUID that the host chooses. It is never used for another conversation. */
  readonly id: string
  /** Its owner, if the host knows one. */
  readonly principal: string | undefined
  /** What `create` returned. */
  readonly data: Schema.Json | undefined
  /** What `open` gave in this process. Only handlers have it. */
  readonly value?: unknown
}

/**
 * How the application makes and removes a conversation's state.
 *
 * ```ts
 * import { mkdir, rm } from "node:fs/promises"
 * import { Effect } from "effect"
 * import type { Conversations } from "mcp-sessions/server"
 *
 * export const folders: Conversations = {
 *   create: ({ id }) => Effect.tryPromise(() => mkdir(`work/${id}`, { recursive: true })),
 *   delete: ({ id }) => Effect.tryPromise(() => rm(`work/${id}`, { recursive: true, force: true }))
 * }
 * ```
 */
export interface Conversations<R = never> {
  /**
   * Runs once per id, on first use, after the id has been recorded. It may return JSON of up to 64 KiB. If it fails,
   * that id is deleted and the next use gets a new one. Cancelling a call does not interrupt it.
   */
  readonly create?: ((conversation: Omit<Conversation, "data">) => Effect.Effect<unknown, unknown, R>) | undefined
  /**
   * Acquires what cannot be stored, such as a browser, on first use in each process. Handlers get it as `value`. If it
   * fails, no handler runs and the next use tries again. Its scope closes when the conversation is unloaded or ends,
   * after every handler has settled.
   */
  readonly open?: ((conversation: Conversation) => Effect.Effect<unknown, unknown, R | Scope.Scope>) | undefined
  /**
   * Runs in the background, after `create` and every handler have settled, and this process's value has closed. It may
   * be repeated, and may follow a `create` that failed or never began, so deleting what is not there must succeed.
   */
  readonly delete?: ((conversation: Conversation) => Effect.Effect<unknown, unknown, R>) | undefined
}

export declare namespace Conversations {
  /** What `current` gives. */
  interface Current<Data, Value> extends WithData<Data> {
    readonly value: Value
  }

  /** The callbacks of `Conversations`, typed by the schema `S` and by what `open` gives. */
  interface Options<S extends DataSchema = undefined, Value = undefined, R1 = never, R2 = never, R3 = never> {
    /** What `create` gives is stored as JSON by this schema, and decoded for `open`, `delete` and `current`. */
    readonly data?: S
    readonly create?:
      | ((conversation: Pick<Conversation, "id" | "principal">) => Effect.Effect<Created<NoInfer<S>>, unknown, R1>)
      | undefined
    readonly open?: ((conversation: WithData<DataOf<NoInfer<S>>>) => Effect.Effect<Value, unknown, R2>) | undefined
    /** `data` is `undefined` if `create` never finished, or if what was stored no longer fits the schema. */
    readonly delete?:
      | ((conversation: WithData<DataOf<NoInfer<S>> | undefined>) => Effect.Effect<unknown, unknown, R3>)
      | undefined
  }

  interface Typed<Data, Value, R = never> extends Conversations<R> {
    /** The conversation of the turn, or of the `withConversation`, that runs this effect. Anywhere else it dies. */
    readonly current: Effect.Effect<Current<Data, Value>>
  }
}

export const Conversations = {
  /**
   * Typed callbacks, for the host's `conversations` option. Bad options fail the construction of that host.
   *
   * ```ts
   * import { mkdtemp, open, rm } from "node:fs/promises"
   * import { Effect, Schema } from "effect"
   * import { AgentServer, Conversations, SessionHost } from "mcp-sessions/server"
   *
   * const Diaries = Conversations.make({
   *   data: Schema.Struct({ folder: Schema.String }),
   *   create: () => Effect.promise(async () => ({ folder: await mkdtemp("diary-") })),
   *   open: ({ data }) =>
   *     Effect.acquireRelease(
   *       Effect.promise(() => open(`${data.folder}/diary.txt`, "a")),
   *       (file) => Effect.promise(() => file.close())
   *     ),
   *   delete: ({ data }) => Effect.promise(async () => data && rm(data.folder, { recursive: true, force: true }))
   * })
   *
   * const note = (line: string) => Effect.flatMap(Diaries.current, ({ value }) => Effect.promise(() => value.write(line)))
   *
   * export const Host = SessionHost.layer({
   *   server: AgentServer.make({ name: "diary", run: ({ request }) => Effect.as(note(request), "Noted.") }),
   *   conversations: Diaries
   * })
   * ```
   */
  make: <S extends DataSchema = undefined, Value = undefined, R1 = never, R2 = never, R3 = never>(
    options: Conversations.Options<S, Value, R1, R2, R3>
  ): Conversations.Typed<DataOf<S>, Value, R1 | Exclude<R2, Scope.Scope> | R3> =>
    withCurrent(withSchema(options ?? {}), Effect.flatMap(CurrentConversation, viewOf(options ?? {}))) as never
}
