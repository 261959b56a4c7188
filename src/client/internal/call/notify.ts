import { Effect, Result } from "effect"
import { stringifyJson } from "../../../protocol/json.ts"
import { exceeds, type Params } from "../../../protocol/messages.ts"
import { RequestError, type SessionError } from "../../../transport/Failures.ts"
import { envelopeOf } from "../connection/encode.ts"
import { classifyFault, withinSilenceLimit } from "../connection/faults.ts"
import type { Settings } from "../settings.ts"
import { ranAfter } from "./decision.ts"
import type { Attempt } from "./model.ts"
import { errorIfSealed } from "./tally.ts"

/** Sends a notification. It succeeds once the transport has taken it, since the server gives no answer. */
export const notify = (
  settings: Settings,
  { call, connection, context }: Attempt
): Effect.Effect<void, SessionError> => {
  const { name, maxMessageSize, requestTimeout } = settings
  const { method, params } = call.operation
  const refusal = errorIfSealed(name, call.workflows) ?? connection.loss
  if (refusal) return Effect.fail(refusal)
  if (connection.isClosed) return classifyFault(connection, connection.closedFault(false), context)
  const _meta = {
    ...context.meta,
    ...(params?._meta as Params),
    ...(connection.isModern && envelopeOf(settings, context))
  }
  const message = { jsonrpc: "2.0", method, params: Object.keys(_meta).length > 0 ? { ...params, _meta } : params }
  const body = Result.getOrUndefined(Result.try(() => stringifyJson(message)))
  if (body === undefined || exceeds(body, maxMessageSize)) {
    const message = `${name}: a notification's params must be JSON of at most ${maxMessageSize} bytes (maxMessageSize).`
    return Effect.fail(new RequestError({ reason: body === undefined ? "arguments" : "too-large", message }))
  }
  const headers = connection.isModern ? { ...context.headers, "mcp-method": method } : context.headers
  // A notification is not among the requests in flight, which closing the session fails.
  const closed = Effect.flatMap(
    connection.until(() => connection.isClosed),
    () => Effect.fail(connection.closedFault(true))
  )
  return withinSilenceLimit(connection.channel.send(body, headers), requestTimeout).pipe(
    Effect.raceFirst(closed),
    Effect.catch((fault) => classifyFault(connection, fault, context)),
    Effect.onExit((exit) => Effect.sync(() => call.history.advance(ranAfter(exit, true))))
  )
}
