import type { Effect } from "effect"
import type { Conversation } from "./Conversations.ts"

/** One request to the agent. */
export interface Turn {
  readonly request: string
  readonly conversation: Conversation
  /** Tells the client how far it has got, if the client asked. Without a `progress` number, reports are counted. */
  readonly progress: (report: string | Progress) => Effect.Effect<void>
  /** Aborted when the call is cancelled, its session ends or its hold lapses. The effect is then interrupted too. */
  readonly signal: AbortSignal
}

export interface Progress {
  readonly progress?: number | undefined
  readonly total?: number | undefined
  readonly message?: string | undefined
}
