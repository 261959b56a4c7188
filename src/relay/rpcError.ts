/** How a failure crosses to a framework's client. */
import { Effect, Struct } from "effect"
import { Code, type Params, type RpcError } from "../protocol/messages.ts"
import { OutcomeUnknown, type SessionError } from "../transport/Failures.ts"

/** Mastra takes an error with any of these words for its own connection failing, and may send the call again. */
const RETRY_TRIGGERS = /not connected|connection (?:closed|refused)|fetch failed|typeerror: terminated|http 40[0134]/gi

const reword = (message: string): string =>
  message.replace(RETRY_TRIGGERS, (words) => words.replace(" ", "-")).replace(/econnrefused/gi, "connection-refused")

/** Causes stay behind: a framework may show the error to a model. */
const DETAILS = [
  "_tag",
  "reason",
  "status",
  "retryAfter",
  "completedCalls",
  "scope",
  "resourceMetadataUrl",
  "authorizationUrl"
] as const

/** The pool's own failures are internal errors, as clients take -32000 and -32001 for their own closing and timeout. */
export const toRpcError = (error: SessionError): RpcError => {
  const message = reword((error._tag === "RequestError" && error.serverMessage) || error.message)
  return error._tag === "RequestError" &&
    (error.reason === "rpc" || error.reason === "arguments") &&
    error.code !== undefined
    ? { code: error.code, message, ...(error.data !== undefined && { data: error.data }) }
    : { code: Code.internalError, message, data: Struct.pick(error as unknown as Params, DETAILS) }
}

const DID_NOT_RUN: ReadonlySet<string> = new Set(["Unavailable", "SessionTerminated", "PoolExhausted", "PoolClosed"])

/** For a request about a call that has begun, such as a task's poll or a next round: no failure may say that nothing ran. */
export const aboutBegunCall = <A>(request: Effect.Effect<A, SessionError>): Effect.Effect<A, SessionError> =>
  Effect.mapError(request, (cause) => {
    if (!DID_NOT_RUN.has(cause._tag)) return cause
    const message = `This request did not reach the server (${cause._tag}). The call that it belongs to may have run: send the request again, and not the call.`
    return new OutcomeUnknown({ reason: "unfinished", message, cause })
  })
