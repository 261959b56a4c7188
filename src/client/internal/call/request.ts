/** One request to its final result, through any `input_required` rounds. Only this file and `notify.ts` advance `History.ran`. */
import { Cause, Effect, Predicate, Record, Result } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import { OutcomeUnknown, type SessionError } from "../../../transport/Failures.ts"
import type { Fault } from "../../../transport/internal/channel.ts"
import { classifyFault } from "../connection/faults.ts"
import { ranAfter } from "./decision.ts"
import type { Attempt } from "./model.ts"
import { invalid, malformed } from "./results.ts"
import { errorIfSealed } from "./tally.ts"

const MAX_ROUNDS = 100
const TOO_MANY_ROUNDS = `the server still wants input after ${MAX_ROUNDS} rounds`
/** The pause before a round that asks nothing, with which a server says "not yet". */
const EMPTY_ROUND_PAUSE = 250

type Sent<A> = Effect.Effect<A, SessionError>

export const request = Effect.fnUntraced(function* (attempt: Attempt, method: string, params?: Params) {
  const { call, connection, context } = attempt
  const { history } = call
  while (true) {
    const result = yield* sendOnce(attempt, method, history.round ? { ...params, ...history.round.params } : params)
    connection.noteResult(context.caller)
    if (!Predicate.isObject(result))
      return yield* malformed(attempt, `the result of ${method} is not an object`, result)
    if (!connection.isModern || context.peer?.isModern) return result as Params
    const { resultType, ...rest } = result
    if (resultType !== "input_required") {
      history.round = undefined
      return (resultType === "complete" ? rest : result) as Params
    }
    yield* betweenRounds(attempt, result)
  }
})

const sendOnce = ({ call, connection, context }: Attempt, method: string, params?: Params): Sent<unknown> => {
  const { history, workflows } = call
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
  const failAsClosed = (): Sent<never> => classifyFault(connection, connection.closedFault(true), context)
  const closed = connection.until(() => connection.isClosed).pipe(Effect.flatMap(failAsClosed))
  const abandon = Effect.sync(() => call.history.advance("abandoned"))
  return Effect.onInterrupt(Effect.raceFirst(answerQuestions(attempt, result), closed), () => abandon)
}

const answerOne = ({ connection, context }: Attempt, question: unknown): Sent<Params> => {
  const { method, params } = Predicate.isObject(question) ? question : ({} as Params)
  const name = Predicate.isString(method) ? method : ""
  const answered = connection.answer(name, Predicate.isObject(params) ? params : undefined, context)
  return Effect.mapError(answered, ({ error, cause }) => {
    const message = `${connection.poolName}: the call stopped for input that could not be given. ${error.message}.`
    return new OutcomeUnknown({ reason: "unfinished", message, ...(cause && { cause: Cause.squash(cause) }) })
  })
}

/** Answers the questions in an `input_required` result, and keeps the answers for the next round. */
const answerQuestions = Effect.fnUntraced(function* (attempt: Attempt, result: Params) {
  const { inputRequests, requestState } = result
  const { history } = attempt.call
  const count = (history.round?.count ?? 0) + 1
  if (count > MAX_ROUNDS) return yield* invalid(attempt, "too-many-rounds", TOO_MANY_ROUNDS)
  const questions = Record.map(Predicate.isObject(inputRequests) ? inputRequests : {}, (each) =>
    answerOne(attempt, each)
  )
  const state = typeof requestState === "string" ? { requestState } : undefined
  const asksNothing = Record.isEmptyRecord(questions)
  if (asksNothing && !state) return yield* malformed(attempt, "the server wants input, and names none", result)
  if (asksNothing) yield* Effect.sleep(EMPTY_ROUND_PAUSE)
  const answers = asksNothing ? {} : { inputResponses: yield* Effect.all(questions, { concurrency: 16 }) }
  history.round = { count, params: { ...answers, ...state } }
})
