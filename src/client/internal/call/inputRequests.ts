/** In revision 2026-07-28 a server's questions come as `inputRequests`, in an `input_required` result or in a task. */
import { Cause, Effect, Predicate } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import { OutcomeUnknown } from "../../../transport/Failures.ts"
import type { Attempt } from "./model.ts"

/** Puts one of them to its handler. `waiter` starts the message of the failure, which ends the call. */
export const answerInputRequest = (
  { connection, context }: Attempt,
  question: unknown,
  waiter: "the call stopped" | "the task waits"
): Effect.Effect<Params, OutcomeUnknown> => {
  const { method, params } = Predicate.isObject(question) ? question : ({} as Params)
  const name = Predicate.isString(method) ? method : ""
  const answered = connection.answer(name, Predicate.isObject(params) ? params : undefined, context)
  return Effect.mapError(answered, ({ error, cause }) => {
    const message = `${connection.poolName}: ${waiter} for input that could not be given. ${error.message}.`
    return new OutcomeUnknown({ reason: "unfinished", message, ...(cause && { cause: Cause.squash(cause) }) })
  })
}
