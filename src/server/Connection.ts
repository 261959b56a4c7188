import type { Effect } from "effect"
import type { Conversation } from "./Conversations.ts"

/**
 * What a server factory is given: one session, or one stateless request. A factory whose effects need services says so
 * by taking a `Connection<R>`, and the host then requires `R`.
 *
 * ```ts
 * import { McpServer } from "@modelcontextprotocol/server"
 * import { type Connection, SessionHost } from "mcp-sessions/server"
 *
 * const server = (connection: Connection): McpServer => {
 *   const server = new McpServer({ name: "workspace", version: "1.0.0" })
 *   server.registerTool("whoami", {}, () =>
 *     connection.withConversation(({ id }) => ({ content: [{ type: "text" as const, text: id }] }))
 *   )
 *   return server
 * }
 *
 * export const Host = SessionHost.layer({ server })
 * ```
 */
export interface Connection<in R = never> {
  readonly principal: string | undefined
  /**
   * Creates the connection's conversation if this is its first use, and holds it until `run` has settled. Rejects with
   * what `run` threw, or with a `HostError` if there is no conversation to be had.
   */
  readonly withConversation: <A>(
    run: (conversation: HeldConversation) => A | PromiseLike<A> | Effect.Effect<A, unknown, R>
  ) => Promise<A>
}

export interface HeldConversation extends Conversation {
  /** Aborted when the connection ends or the hold lapses. Stop using the conversation then. */
  readonly signal: AbortSignal
}

/** An `McpServer` or `Server`, of SDK 2.x or 1.x. */
export interface HostedServer {
  connect(transport: never): Promise<void>
  close(): Promise<void>
}

/** Makes a new server for each connection. The host requires `R` for an agent, and `R2` for `withConversation`. */
export interface ServerFactory<R = never, R2 = never> {
  (connection: Connection<R2>): HostedServer | PromiseLike<HostedServer>
  /** Never set: it carries `R` for the type checker. */
  readonly "~requires"?: (_: never) => R
}
