/** Opens a fresh session: `env`, the transport, the handshake, and `onOpen`. */
import { Cause, Effect, Fiber, type Scope } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import type { Generation } from "../../../core/internal/lease/leases.ts"
import type { SessionError } from "../../../transport/Failures.ts"
import type { ChannelInput } from "../../../transport/internal/channel.ts"
import { readEnv } from "../../../transport/internal/connectors.ts"
import type { Connection, ConnectionParts } from "../connection/connection.ts"
import type { RequestContext } from "../connection/context.ts"
import type { Handshaker } from "../connection/handshake.ts"
import { listen } from "../connection/listen.ts"
import type { Connect, Connected } from "./connect.ts"
import type { OpenPacing } from "./pacing.ts"

/** How long an abandoned handshake may go on: the server may have made a session, and only its answer names it. */
const HANDSHAKE_GRACE = 1000

export type OpenSession = (slot: Generation<string>, context: RequestContext) => Connected

export const makeOpenFresh = (
  { settings, hooks, sessionForHook }: Pick<ConnectionParts, "settings" | "hooks" | "sessionForHook">,
  connect: Connect,
  handshaker: Handshaker,
  pacing: OpenPacing
): OpenSession => {
  const { env, onOpen, totalTimeout, connector } = settings

  /** An open lasts for as long as anybody waits for it, so on a busy key a hook that hangs would never be let go. */
  const inTime = <A, R>(
    hook: "env" | "onOpen",
    running: Effect.Effect<A, SessionError, R>
  ): Effect.Effect<A, SessionError, R> =>
    Effect.timeoutOrElse(running, {
      duration: totalTimeout,
      orElse: () => Effect.fail(hooks.error(hook, `took over ${totalTimeout} ms (totalTimeout)`))
    })

  const environment = ({ caller }: RequestContext): Effect.Effect<ChannelInput["env"], SessionError> =>
    env
      ? Effect.flatMap(
          inTime(
            "env",
            hooks.run("env", () => env(caller.identity))
          ),
          (answer) => {
            const variables = readEnv(answer)
            return variables ? Effect.succeed(variables) : Effect.fail(hooks.error("env", "gave no object of strings"))
          }
        )
      : Effect.succeed({})

  const handshake = (
    connection: Connection,
    context: RequestContext
  ): Effect.Effect<void, SessionError, Scope.Scope> => {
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

  const runOnOpen = (
    connection: Connection,
    context: RequestContext
  ): Effect.Effect<unknown, SessionError, Scope.Scope> => {
    const input = { session: sessionForHook(connection, context), identity: context.caller.identity }
    // The loss of the session under the hook is not the hook's failure, and the next session gets the hook again.
    const failed = (cause: Cause.Cause<unknown>): SessionError =>
      connection.loss ?? hooks.error("onOpen", undefined, Cause.squash(cause))
    return inTime(
      "onOpen",
      Effect.catchCause(
        runCallback(() => onOpen?.(input)),
        (cause) => Effect.fail(failed(cause))
      )
    )
  }

  return Effect.fnUntraced(function* (slot, context) {
    const connected = connect(slot, context, { origin: "fresh", env: yield* environment(context) })
    const connection = yield* pacing.pace(
      context.caller.key,
      Effect.tap(connected, (connection) => handshake(connection, context))
    )
    listen(connection)
    if (onOpen) yield* runOnOpen(connection, context)
    return connection
  })
}
