/** Opens a fresh session: `env`, the transport, the handshake, and `onOpen`. */
import { Cause, Effect, Fiber, type Scope } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import type { Generation } from "../../../core/internal/lease/leases.ts"
import { type SessionError, Unavailable } from "../../../transport/Failures.ts"
import { readEnv } from "../../../transport/internal/connectors.ts"
import type { Connection, ConnectionParts } from "../connection/connection.ts"
import type { RequestContext } from "../connection/context.ts"
import type { Handshaker } from "../connection/handshake.ts"
import type { Health } from "../health.ts"
import { type AttendParts, attend } from "../listening/attend.ts"
import type { Connect, Connected } from "./connect.ts"
import type { OpenPacing } from "./pacing.ts"

/** How long an interrupted handshake may go on: the server may have made a session, and only its answer names it. */
const HANDSHAKE_GRACE = 1000

type Step<A> = Effect.Effect<A, SessionError, Scope.Scope>

export type OpenSession = (slot: Generation<string>, context: RequestContext) => Connected

export const makeOpenFresh = (
  parts: AttendParts & Pick<ConnectionParts, "timers" | "sessionForHook">,
  connect: Connect,
  handshaker: Handshaker,
  pacing: OpenPacing,
  health: Health
): OpenSession => {
  const { settings, timers, hooks, sessionForHook } = parts
  const { name, env, onOpen, openTimeout, totalTimeout, connector } = settings

  /** An open outlasts its callers, so a hook that hangs needs a limit of its own. */
  const inTime = <A>(hook: "env" | "onOpen", running: Step<A>): Step<A> => {
    const limit = hook === "env" && openTimeout < totalTimeout ? "openTimeout" : "totalTimeout"
    return Effect.timeoutOrElse(running, {
      duration: settings[limit],
      orElse: () => Effect.fail(hooks.error(hook, `took over ${settings[limit]} ms (${limit})`))
    })
  }

  const tooSlow = `${name}: could not open a session: the server was not ready within ${openTimeout} ms (openTimeout). The call did not run; try again later, or raise openTimeout.`

  const before = <A>(deadline: number, step: Step<A>): Step<A> =>
    Effect.suspend(() =>
      Effect.timeoutOrElse(step, {
        duration: deadline - timers.now(),
        orElse: () => Effect.fail(new Unavailable({ reason: "open", message: tooSlow }))
      })
    )

  const environment = Effect.fnUntraced(function* ({ caller }: RequestContext) {
    const provided = hooks.run("env", () => env?.(caller.identity))
    return readEnv(yield* inTime("env", provided)) ?? (yield* hooks.error("env", "gave no object of strings"))
  })

  const handshake = (connection: Connection, context: RequestContext, deadline: number): Step<void> => {
    const agreed = before(deadline, handshaker.handshake(connection, { ...context, meta: undefined }))
    if (connector.kind !== "http") return agreed
    const startedAt = timers.now()
    // Shutdown does not wait for a handshake that has been slow already.
    const grace = (): number => HANDSHAKE_GRACE - (connection.slot.reason === "shutdown" ? timers.now() - startedAt : 0)
    const awaitsSessionId = (): boolean =>
      connection.inFlight.some(({ method, sent }) => method === "initialize" && sent) &&
      connection.channel.sessionId === undefined
    return Effect.flatMap(Effect.forkScoped(agreed, { startImmediately: true }), (fiber) =>
      Effect.onInterrupt(Fiber.join(fiber), () =>
        awaitsSessionId() && grace() > 0 ? Effect.timeoutOption(Fiber.await(fiber), grace()) : Effect.void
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
    const startedAt = timers.now()
    const start = { origin: "fresh", env: env ? yield* environment(context) : {} } as const
    // The wait for a turn does not count against `openTimeout`.
    const timeLeft = openTimeout - (timers.now() - startedAt)
    const agreed = Effect.suspend(() => {
      const deadline = timers.now() + timeLeft
      return before(deadline, connect(slot, context, start)).pipe(
        Effect.tap((connection) => handshake(connection, context, deadline)),
        Effect.tapError((error) => Effect.sync(() => health.noteFailure(error, true)))
      )
    })
    const connection = yield* pacing.pace(context.caller, agreed)
    health.noteAnswer()
    yield* attend(parts, connection, context)
    if (onOpen) yield* runOnOpen(connection, context)
    return connection
  })
}
