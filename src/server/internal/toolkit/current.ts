import { Context, Effect } from "effect"
import type { HostError } from "../../HostError.ts"
import { interruptOnAbort } from "../callbacks.ts"
import type { Call } from "../turn/play.ts"

/** The call of the handler that is running. A reference, so that reading it requires no service. */
export const CurrentCall = Context.Reference<Call | undefined>("mcp-sessions/CurrentCall", {
  defaultValue: () => undefined
})

/** Runs users' code for `call`. An abort interrupts it, and waits for its finalizers. */
export const duringCall = <A, E>(call: Call, work: Effect.Effect<A, E>): Effect.Effect<A, E | HostError> =>
  interruptOnAbort(Effect.provideService(work, CurrentCall, call), call.signal)
