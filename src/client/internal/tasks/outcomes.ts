/** What a task's end, or a failed request about it, means for the caller. Pure. */
import { Code } from "../../../protocol/messages.ts"
import { OutcomeUnknown, type SessionError } from "../../../transport/Failures.ts"
import { causeIn } from "../../../transport/internal/wording.ts"

export const unfinished = (poolName: string, problem: string, cause?: SessionError): OutcomeUnknown => {
  const message = `${poolName}: ${problem}. It may have run in part or in full: check before you repeat it.`
  return new OutcomeUnknown({ reason: "unfinished", message, ...(cause && { cause }) })
}

export const isUnknownTask = (error: SessionError): boolean =>
  error._tag === "RequestError" && error.code === Code.invalidParams

/** Whether the same request about a task may succeed later, on the same session. */
export const mayPollAgainAfter = (error: SessionError): boolean =>
  error._tag === "Unavailable" ||
  (error._tag === "OutcomeUnknown" && error.reason !== "closed" && error.reason !== "unfinished")

/** An internal error, or what a gateway says in the server's place during a deploy. */
export const isBadReply = (error: SessionError): boolean =>
  error._tag === "RequestError"
    ? error.code === Code.internalError || error.reason === "http"
    : error._tag === "InvalidResult" && error.reason === "malformed" && error.result === undefined

/**
 * The failure of a request about a task that was started before. A tag that says "did not run" would be true of the
 * request, and be taken for a statement about the task.
 */
export const aboutTask = (poolName: string, error: SessionError): SessionError => {
  if (error._tag === "OutcomeUnknown" || error._tag === "ToolError" || error._tag === "InvalidResult") return error
  if (isUnknownTask(error)) return unfinished(poolName, "the task is not known, or no longer", error)
  if (error._tag === "RequestError" && (error.reason === "rpc" || error.reason === "arguments")) return error
  if (error._tag === "Unavailable" && error.reason === "timeout") {
    const message = `${poolName}: the wait for the task ran out of time. That has not stopped the task: ask for it again.`
    return new OutcomeUnknown({ reason: "timeout", message, cause: error })
  }
  const message = `${poolName}: the task could not be reached, and may have run or be running. ${causeIn(error)}`
  return new OutcomeUnknown({ reason: error._tag === "PoolClosed" ? "closed" : "unfinished", message, cause: error })
}
