/** Keeps open a stream on which a server speaks unasked: a session's GET stream, or a subscription of revision 2026-07-28. */
import { Effect, Result } from "effect"
import { backoff, jitter } from "../../../core/internal/backoff.ts"
import { Code } from "../../../protocol/messages.ts"
import type { Fault } from "../../../transport/internal/channel.ts"
import { isTransient, parseRetryAfter, rpcErrorOf } from "../../../transport/internal/faultTraits.ts"
import { judge } from "../../../transport/internal/judge.ts"
import type { Basics } from "../basics.ts"
import type { Connection } from "../connection/connection.ts"
import { checkForLoss } from "../connection/faults.ts"
import type { Reception } from "./reception.ts"

const MAX_DELAY = 30_000
/** The longest pause that a server may ask for with `retry`. */
const MAX_ASKED_DELAY = 24 * 60 * 60_000
/** A stream that lasted this long was healthy, and the backoff starts over. */
const HEALTHY = 10_000

export type ListeningParts = Basics<"settings" | "warn" | "accounts" | "credentials">

/** A stream that has worked before is given up only if the server says that it has none. */
const isFinal = (fault: Fault, hasWorked: boolean): boolean => {
  if (fault._tag === "Closed" || fault._tag === "Ended") return true
  const code = rpcErrorOf(fault)?.code
  const status = fault._tag === "HttpError" ? fault.status : undefined
  if (code === Code.methodNotFound || status === 405 || status === 501) return true
  if (hasWorked) return false
  if (status !== undefined) return !isTransient(fault)
  return code === Code.invalidParams || fault._tag === "Malformed" || fault._tag === "Redirected"
}

/** A refused stream costs no session, but some refusals are worth a ping. */
const hintsAtLoss = (fault: Fault): boolean =>
  fault._tag === "HttpError" && (fault.status === 404 || (fault.status !== 409 && /session/i.test(fault.body)))

/** Deals with a failure of the stream, and gives the pause that the server asked for. */
const afterFault = Effect.fnUntraced(function* (
  parts: ListeningParts,
  connection: Connection,
  reception: Reception,
  fault: Fault
) {
  const { settings, warn, accounts, credentials } = parts
  const { backgroundContext } = connection
  const circumstances = connection.circumstances(backgroundContext)
  const { error } = judge(fault, circumstances)
  if (hintsAtLoss(fault) && circumstances.hasSession) checkForLoss(connection, fault)
  if (isFinal(fault, reception.opens > 0)) return void reception.moveTo("over", error)
  reception.moveTo("down")
  if (fault._tag !== "HttpError" && fault._tag !== "RpcError") return 0
  if (!hintsAtLoss(fault)) {
    const answer = fault._tag === "HttpError" ? `HTTP ${fault.status}` : `error ${fault.error.code}`
    warn(
      "listen",
      `${settings.name}: the server refused a stream for notifications (${answer}). It is tried again, and calls go on.`
    )
  }
  if (reception.readers > 0 && error._tag === "Unauthorized" && accounts.canRefresh(error)) {
    yield* Effect.ignore(accounts.refresh(yield* credentials.current(backgroundContext.caller), error))
  }
  return fault._tag === "HttpError" ? parseRetryAfter(fault.retryAfter, circumstances.now) : 0
})

/** `stream` moves `reception` to `open`, holds the stream until it ends, and gives the `retry` that the server sent on it. */
export const keepOpen = Effect.fnUntraced(function* (
  parts: ListeningParts,
  connection: Connection,
  reception: Reception,
  stream: Effect.Effect<number | undefined, Fault>
) {
  let retry = 0
  for (let failures = 1; !connection.loss; failures++) {
    const startedAt = connection.timers.now()
    const ended = yield* Effect.result(stream)
    let retryAfter: number | undefined
    if (Result.isFailure(ended)) retryAfter = yield* afterFault(parts, connection, reception, ended.failure)
    else retry = Math.min(ended.success ?? retry, MAX_ASKED_DELAY)
    if (reception.state === "over") return
    reception.moveTo("down")
    if (connection.timers.now() - startedAt >= HEALTHY) failures = 1
    yield* Effect.sleep(Math.max(yield* jitter(backoff(failures, MAX_DELAY)), retry, retryAfter ?? 0))
  }
})
