import type { Effect, Schema } from "effect"

/** The application's state for one connection: an agent's history, a browser, a temporary folder. */
export interface Conversation {
  /** A UUID that the host chooses. It is never used for another conversation. */
  readonly id: string
  /** Its owner, if the host knows one. */
  readonly principal: string | undefined
  /** What `create` returned. */
  readonly data: Schema.Json | undefined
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
   * Runs in the background, after `create` and every handler have settled. It may be repeated, and may follow a
   * `create` that failed or never began, so deleting what is not there must succeed.
   */
  readonly delete?: ((conversation: Conversation) => Effect.Effect<unknown, unknown, R>) | undefined
}
