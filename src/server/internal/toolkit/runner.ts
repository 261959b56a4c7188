import type { Effect } from "effect"
import type { HostError } from "../../HostError.ts"
import type { Call, TurnPlan } from "../turn/play.ts"
import type { RoundResult } from "../turn/rounds.ts"

/** How users' code is run for one request. The host has one way, and `FakeServer` another. */
export interface Runner {
  readonly isModern: boolean
  /** Runs a tool call, and then the turn that `nextTurnOf` finds in its result. */
  readonly play: (plan: TurnPlan) => Effect.Effect<RoundResult>
  /** Runs the code of a resource, a prompt or a completion on the connection's conversation. It cannot `elicit`. */
  readonly use: <A, E>(run: (call: Call) => Effect.Effect<A, E>) => Effect.Effect<A, E | HostError>
}
