import { Cause, Effect, Exit } from "effect"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { Connection } from "../../Connection.ts"
import { runHandler } from "../callbacks.ts"
import type { NamedConversations } from "../conversation/named.ts"
import { hostError } from "../failures.ts"
import type { HostedSession } from "./hostedSession.ts"

/** What the package's own servers reach through a `Connection`. */
export interface HandlerContext {
  readonly hostName: string
  readonly session: HostedSession
  readonly named: NamedConversations
  readonly supervisor: Supervisor
}

const CONTEXT = Symbol("mcp-sessions/HandlerContext")

export const contextOf = (connection: Connection): HandlerContext | undefined =>
  (connection as { readonly [CONTEXT]?: HandlerContext } | undefined)?.[CONTEXT]

/** Runs an effect for code that uses promises, in a fiber that only the host's teardown interrupts. */
export const runAsPromise = <A>(supervisor: Supervisor, effect: Effect.Effect<A, unknown>): Promise<A> =>
  new Promise((resolve, reject) => {
    // A defect is for the promise's owner to handle, so `Effect.exit` keeps it from the supervisor's log.
    supervisor.fork("handler", Effect.exit(effect)).addObserver((outer) => {
      const exit = Exit.isSuccess(outer) ? outer.value : Exit.failCause(outer.cause)
      if (Exit.isSuccess(exit)) resolve(exit.value)
      else reject(Cause.hasInterruptsOnly(exit.cause) ? hostError("cancelled") : Cause.squash(exit.cause))
    })
  })

/** What a user's factory is given of a session. */
export const connectionOf = (context: HandlerContext): Connection & { readonly [CONTEXT]: HandlerContext } => ({
  principal: context.session.principal,
  withConversation: (handler) =>
    runAsPromise(
      context.supervisor,
      context.session.runHandler({
        isTurn: false,
        run: (conversation, signal) => runHandler(() => handler({ ...conversation, signal }), signal)
      })
    ),
  [CONTEXT]: context
})
