/** One request to its final result, through any `input_required` rounds. Only this file advances `History.ran`. */
import { Cause, Effect, Predicate, Result } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import { OutcomeUnknown, type SessionError } from "../../../transport/Failures.ts"
import type { Fault } from "../../../transport/internal/channel.ts"
import { classifyFault } from "../connection/faults.ts"
import { ranAfter } from "./decision.ts"
import type { Attempt } from "./model.ts"
import { invalid } from "./results.ts"
import { errorIfSealed } from "./tally.ts"

const MAX_ROUNDS = 100
/** The pause before a round that asks nothing, with which a server says "not yet". */
const EMPTY_ROUND_PAUSE = 250

export const request = (
  attempt: Attempt,
  method: string,
  params: Params | undefined
): Effect.Effect<Params, SessionError> => {
  const { call, connection, context } = attempt
  const { history } = call
  return Effect.flatMap(
    sendOnce(attempt, method, history.round ? { ...params, ...history.round.params } : params),
    (result) => {
      connection.noteResult(context.caller)
      if (!Predicate.isObject(result))
        return Effect.fail(invalid(attempt, "malformed", `the result of ${method} is not an object`))
      if (!connection.isModern) return Effect.succeed(result)
      const { resultType, ...rest } = result
      if (resultType === "input_required")
        return Effect.flatMap(betweenRounds(attempt, result), () => request(attempt, method, params))
      history.round = undefined
      return Effect.succeed(resultType === "complete" ? rest : result)
    }
  )
}

const sendOnce = (
  { call: { history, workflows }, connection, context }: Attempt,
  method: string,
  params: Params | undefined
): Effect.Effect<unknown, SessionError> => {
  const refusal = errorIfSealed(connection.poolName, workflows) ?? connection.loss
  if (refusal) return Effect.fail(refusal)
  const prepared = connection.prepare(method, params, context)
  if (Result.isFailure(prepared)) return Effect.fail(prepared.failure)
  const pending = prepared.success
  history.requestId = pending.id
  let wasRefused = false
  const classify = (fault: Fault): Effect.Effect<never, SessionError> => {
    wasRefused = fault._tag === "HttpError"
    return classifyFault(connection, fault, context, pending.hasBegun)
  }
  return Effect.onExit(Effect.catch(connection.send(pending), classify), (exit) =>
    Effect.sync(() => history.advance(ranAfter(exit, pending.sent && !wasRefused)))
  )
}

/** Between two rounds there is no pending request that closing the session would fail, so this watches for the close. */
const betweenRounds = (attempt: Attempt, result: Params): Effect.Effect<void, SessionError> => {
  const { call, connection, context } = attempt
  const closed = Effect.flatMap(
    connection.until(() => connection.isClosed),
    () => classifyFault(connection, connection.closedFault(true), context)
  )
  return Effect.onInterrupt(Effect.raceFirst(answerQuestions(attempt, result), closed), () =>
    Effect.sync(() => call.history.advance("abandoned"))
  )
}

/** Answers the questions in an `input_required` result, and keeps the answers for the next round. */
const answerQuestions = Effect.fnUntraced(function* (
  attempt: Attempt,
  { inputRequests, requestState }: Params
): Effect.fn.Return<void, SessionError> {
  const { call, connection, context } = attempt
  const count = (call.history.round?.count ?? 0) + 1
  if (count > MAX_ROUNDS)
    return yield* invalid(attempt, "too-many-rounds", `the server still wants input after ${MAX_ROUNDS} rounds`)
  const questions = Predicate.isObject(inputRequests) ? Object.entries(inputRequests) : []
  const state = typeof requestState === "string" ? { requestState } : undefined
  if (questions.length === 0 && !state)
    return yield* invalid(attempt, "malformed", "the server wants input, and names none")
  if (questions.length === 0) yield* Effect.sleep(EMPTY_ROUND_PAUSE)
  const answer = ([key, question]: [string, unknown]): Effect.Effect<[string, Params], OutcomeUnknown> => {
    const { method, params } = Predicate.isObject(question) ? question : ({} as Params)
    return Effect.mapBoth(
      connection.answer(Predicate.isString(method) ? method : "", Predicate.isObject(params) ? params : {}, context),
      {
        onSuccess: (response) => [key, response],
        onFailure: ({ error, cause }) => {
          const message = `${connection.poolName}: the call stopped for input that could not be given. ${error.message}.`
          return new OutcomeUnknown({ reason: "unfinished", message, ...(cause && { cause: Cause.squash(cause) }) })
        }
      }
    )
  }
  const answers = yield* Effect.forEach(questions, answer, { concurrency: 16 })
  call.history.round = {
    count,
    params: { ...(answers.length > 0 && { inputResponses: Object.fromEntries(answers) }), ...state }
  }
})
