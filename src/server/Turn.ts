import type { AuthInfo, ElicitRequestFormParams, ElicitResult } from "@modelcontextprotocol/server"
import type { Duration, Effect } from "effect"
import type { Conversation } from "./Conversations.ts"
import type { ElicitationError } from "./ElicitationError.ts"

/** One request to the agent. */
export interface Turn {
  readonly request: string
  readonly conversation: Conversation
  /** Of the request that started the turn: from the host's `auth`, or from the application that mounts it. */
  readonly authInfo?: AuthInfo | undefined
  /**
   * Asks the client's user, and waits for up to 10 minutes. The `content` of an accepted form fits its schema. In
   * revision 2026-07-28 the turn waits in this process for the client's next round, and is never run again.
   */
  readonly elicit: (question: Question) => Effect.Effect<ElicitResult, ElicitationError>
  /** Tells the client how far it has got, if the client asked. Without a `progress` number, reports are counted. */
  readonly progress: (report: string | Progress) => Effect.Effect<void>
  /** Aborted when the call is cancelled, its session ends or its hold lapses. The effect is then interrupted too. */
  readonly signal: AbortSignal
}

/** A form to fill in, or a page to visit for what must not pass through the client, such as a password. */
export type Question =
  | Pick<ElicitRequestFormParams, "mode" | "message" | "requestedSchema" | "_meta">
  | { readonly mode: "url"; readonly message: string; readonly url: string }

/** The option `task` of a server. */
export interface TaskOption {
  /** How long a task lasts from its start. After that it is unknown, and is stopped if it still runs. */
  readonly timeToLive: Duration.Input
  /** The tools that run as tasks. Default: all. */
  readonly tools?: ReadonlyArray<string> | undefined
}

export interface Progress {
  readonly progress?: number | undefined
  readonly total?: number | undefined
  readonly message?: string | undefined
}
