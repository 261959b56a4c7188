import { type AuthInfo, CLIENT_CAPABILITIES_META_KEY, type RequestMeta } from "@modelcontextprotocol/server"
import { type Effect, Predicate } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import type { ElicitationError } from "../../ElicitationError.ts"
import type { Question } from "../../Turn.ts"
import type { InboundRequest } from "../backend/backend.ts"
import type { Cancellation } from "../cancellation.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import type { TaskOptions } from "../tasks/options.ts"

/** The request that starts a turn, or that brings it the next round. */
export interface TurnCaller {
  readonly session: HostedSession
  /** Absent if the request has ended already. */
  readonly request: InboundRequest | undefined
  /** Aborted when the client cancels. */
  readonly signal: Cancellation
  readonly _meta: RequestMeta | undefined
  readonly authInfo: AuthInfo | undefined
  /** What the client has declared as its `elicitation` capability. */
  readonly elicitation: unknown
  readonly notify: (notification: { readonly method: string; readonly params: Params }) => void | Promise<void>
  readonly era: LegacyEra | ModernEra
  /** Set if the call is to run as a task. */
  readonly task?: TaskOptions | undefined
}

/** Up to revision 2025-11-25, a question is a request from the server. Interrupting `send` cancels that request. */
export interface LegacyEra {
  readonly _tag: "Legacy"
  readonly send: (request: { readonly method: string; readonly params: Params }) => Effect.Effect<unknown, unknown>
}

/** In revision 2026-07-28 a question ends the request, and the client sends the call again with these members. */
export interface ModernEra {
  readonly _tag: "Modern"
  readonly requestState: unknown
  readonly inputResponses: unknown
}

/** The `elicitation` capability in the envelope of a request of revision 2026-07-28. */
export const elicitationIn = (envelope: unknown): unknown => {
  const declared =
    Predicate.hasProperty(envelope, CLIENT_CAPABILITIES_META_KEY) && envelope[CLIENT_CAPABILITIES_META_KEY]
  return Predicate.hasProperty(declared, "elicitation") ? declared.elicitation : undefined
}

/** Puts a question to the client, and gives its answer unchecked. */
export type Ask = (question: Question) => Effect.Effect<unknown, ElicitationError>

/** The client as a running turn sees it, across all of its rounds. */
export interface TurnClient {
  readonly signal: Cancellation
  /** The request in flight. Between two rounds there is none. */
  readonly caller: () => TurnCaller | undefined
  readonly ask: Ask
}
