/** Turns a request's fault into its failure, with a ping where the fault leaves it unclear whether the session is lost. */
import { Effect, Exit, Fiber } from "effect"
import { CREDENTIALS } from "../../../protocol/headers.ts"
import type { SessionError } from "../../../transport/Failures.ts"
import type { Fault } from "../../../transport/internal/channel.ts"
import { judge, judgeWithPing } from "../../../transport/internal/judge.ts"
import type { Connection } from "./connection.ts"
import type { RequestContext } from "./context.ts"

/** Each session's latest ping, which gives its fault, or nothing if it was answered. */
const pings = new WeakMap<Connection, Fiber.Fiber<Fault | undefined>>()

/** Uses headers that have worked before, so that one call's bad header cannot pass for a loss. */
const startPing = (connection: Connection, { caller }: RequestContext): Fiber.Fiber<Fault | undefined> => {
  const credentials = Object.entries(caller.headers).filter(([name]) => CREDENTIALS.has(name))
  const headers = { ...connection.backgroundContext.headers, ...Object.fromEntries(credentials) }
  const sent = connection.requestRaw(connection.isModern ? "server/discover" : "ping", undefined, { caller, headers })
  const ping = connection.fork("ping", Effect.match(sent, { onSuccess: () => undefined, onFailure: (fault) => fault }))
  pings.set(connection, ping)
  return ping
}

/** Pings to find out whether the session is lost. Faults that arrive while a ping is in flight share it. */
const settleByPing = (
  connection: Connection,
  fault: Fault,
  context: RequestContext,
  mayPingAgain = true
): Effect.Effect<SessionError> =>
  Effect.suspend(() => {
    if (connection.loss && fault._tag === "HttpError") return Effect.succeed(connection.loss)
    const latest = pings.get(connection)
    const isInFlight = latest !== undefined && latest.pollUnsafe() === undefined
    const ping = latest && (isInFlight || connection.loss) ? latest : startPing(connection, context)
    return Effect.flatMap(Fiber.await(ping), (exit) => {
      const answer = Exit.isSuccess(exit) ? exit.value : connection.closedFault(false)
      const { error, loss } = judgeWithPing(fault, answer, connection.circumstances(context))
      const counted = loss && connection.markLost(loss)
      // A ping that was sent before this fault can prove a loss, but cannot rule one out.
      if (!counted && isInFlight && mayPingAgain) return settleByPing(connection, fault, context, false)
      return Effect.succeed(counted && error === loss ? counted : error)
    })
  })

/** For a step that is no request, such as a notification, and so has no limit on silence of its own. */
export const withinSilenceLimit = <R>(step: Effect.Effect<void, Fault, R>, millis: number): typeof step => {
  const silence: Fault = { _tag: "Silent", millis, sent: true }
  return Effect.timeoutOrElse(step, { duration: millis, orElse: () => Effect.fail(silence) })
}

/** Turns a fault of an open into its failure. There is no session to lose yet, so no ping is sent. */
export const judged = <A, R>(
  step: Effect.Effect<A, Fault, R>,
  connection: Connection,
  context: RequestContext
): Effect.Effect<A, SessionError, R> =>
  Effect.mapError(step, (fault) => judge(fault, connection.circumstances(context)).error)

/** Finds out in the background whether the session is lost. */
export const checkForLoss = (connection: Connection, fault: Fault): void =>
  void connection.fork("ping", settleByPing(connection, fault, connection.backgroundContext))

export const classifyFault = (
  connection: Connection,
  fault: Fault,
  context: RequestContext,
  hasBegun = false
): Effect.Effect<never, SessionError> => {
  const { error, session } = judge(fault, connection.circumstances(context, hasBegun))
  if (session === "unclear") return Effect.flip(settleByPing(connection, fault, context))
  if (session === "suspect") checkForLoss(connection, fault)
  return Effect.fail(session === "lost" && error._tag === "SessionTerminated" ? connection.markLost(error) : error)
}
