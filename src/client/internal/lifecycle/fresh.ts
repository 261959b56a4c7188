/** Opens a fresh session: `env`, the transport, the handshake, and `onOpen`. */
import { Cause, Effect, Fiber, type Scope } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import type { Generation } from "../../../core/internal/lease/leases.ts"
import type { SessionError } from "../../../transport/Failures.ts"
import { readEnv } from "../../../transport/internal/connectors.ts"
import type { Connection, ConnectionParts } from "../connection/connection.ts"
import type { RequestContext } from "../connection/context.ts"
import type { Handshaker } from "../connection/handshake.ts"
import { type AttendParts, attend } from "../listening/attend.ts"
import type { Connect, Connected } from "./connect.ts"
import type { OpenPacing } from "./pacing.ts"

/** How long an abandoned handshake may go on: the server may have made a session, and only its answer names it. */
const HANDSHAKE_GRACE = 1000

type Step<A> = Effect.Effect<A, SessionError, Scope.Scope>

export type OpenSession = (slot: Generation<string>, context: RequestContext) => Connected

export const makeOpenFresh = (
  parts: AttendParts & Pick<ConnectionParts, "sessionForHook">,
  connect: Connect,
  handshaker: Handshaker,
  pacing: OpenPacing
): OpenSession => {
  const { settings, hooks, sessionForHook } = parts
  const { env, onOpen, totalTimeout, connector } = settings

  /** An open lasts for as long as anybody waits for it, so on a busy key a hook that hangs would never be let go. */
  const inTime = <A>(hook: "env" | "onOpen", running: Step<A>): Step<A> =>
    Effect.timeoutOrElse(running, {
      duration: totalTimeout,
      orElse: () => Effect.fail(hooks.error(hook, `took over ${totalTimeout} ms (totalTimeout)`))
    })

  const environment = Effect.fnUntraced(function* ({ caller }: RequestContext) {
    const provided = hooks.run("env", () => env?.(caller.identity))
    return readEnv(yield* inTime("env", provided)) ?? (yield* hooks.error("env", "gave no object of strings"))
  })

  const handshake = (connection: Connection, context: RequestContext): Step<void> => {
    const agreed = handshaker.handshake(connection, { ...context, meta: undefined })
    if (connector.kind !== "http") return agreed
    const awaitsSessionId = (): boolean =>
      connection.inFlight.some(({ method, sent }) => method === "initialize" && sent) &&
      connection.channel.sessionId === undefined
    return Effect.flatMap(Effect.forkScoped(agreed, { startImmediately: true }), (fiber) =>
      Effect.onInterrupt(Fiber.join(fiber), () =>
        awaitsSessionId() ? Effect.timeoutOption(Fiber.await(fiber), HANDSHAKE_GRACE) : Effect.void
      )
    )
  }

  const runOnOpen = (connection: Connection, context: RequestContext): Step<unknown> => {
    const input = { session: sessionForHook(connection, context), identity: context.caller.identity }
    // The loss of the session under the hook is not the hook's failure, and the next session gets the hook again.
    const failed = (cause: Cause.Cause<unknown>): Step<never> =>
      Effect.fail(connection.loss ?? hooks.error("onOpen", undefined, Cause.squash(cause)))
    return inTime("onOpen", runCallback(() => onOpen?.(input)).pipe(Effect.catchCause(failed)))
  }

  return Effect.fnUntraced(function* (slot, context) {
    const connected = connect(slot, context, { origin: "fresh", env: env ? yield* environment(context) : {} })
    const agreed = Effect.tap(connected, (connection) => handshake(connection, context))
    const connection = yield* pacing.pace(context.caller.key, agreed)
    yield* attend(parts, connection, context)
    if (onOpen) yield* runOnOpen(connection, context)
    return connection
  })
}
