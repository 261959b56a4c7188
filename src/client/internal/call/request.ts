/** One request to its final result, through any `input_required` rounds. Only this file and `notify.ts` advance `History.ran`. */
import { Cause, Effect, Exit, Predicate, Record, Result } from "effect"
import { always } from "../../../core/internal/always.ts"
import { backoff } from "../../../core/internal/backoff.ts"
import type { Params } from "../../../protocol/messages.ts"
import { withoutMeta } from "../../../protocol/modern.ts"
import { KEY } from "../../../protocol/replay.ts"
import { type SessionError, Unavailable } from "../../../transport/Failures.ts"
import type { Fault } from "../../../transport/internal/channel.ts"
import { classifyFault } from "../connection/faults.ts"
import { unrunIn } from "../replay/answers.ts"
import { withoutAdvertisement } from "../replay/keys.ts"
import { isHeaderMismatch, ranAfter } from "./decision.ts"
import { answerInputRequest } from "./inputRequests.ts"
import type { Attempt } from "./model.ts"
import { invalid, malformed } from "./results.ts"
import { errorIfSealed } from "./tally.ts"

const MAX_ROUNDS = 100
const TOO_MANY_ROUNDS = `the server still wants input after ${MAX_ROUNDS} rounds`
/** The pause before a round that asks nothing, with which a server says "not yet". */
const EMPTY_ROUND_PAUSE = 250

/** After this many keys in a row did not run, the `retry` policy decides about another. */
const MAX_UNRUN = 16
/** After this many keys in a row were refused on arrival, the request goes with none: the replicas share no log. */
const MAX_REFUSED_KEYS = 4
const FIRST_UNRUN_DELAY = 5
const MAX_UNRUN_DELAY = 250

/** These methods do no harm if they arrive twice, and some stay open for hours. */
const NEEDS_NO_KEY = /^(tasks\/|subscriptions\/listen$)/

/** What a request gives in place of a result, when the host has said that its key did not run and will not. */
const UNRUN = Symbol("unrun")
/** `UNRUN`, for a request that arrived and was refused for its key. */
const KEY_REFUSED = Symbol("key refused")

type Sent<A> = Effect.Effect<A, SessionError>

export const request = Effect.fnUntraced(function* (attempt: Attempt, method: string, params?: Params) {
  const { call, connection, context } = attempt
  const { history } = call
  while (true) {
    const result = yield* sendRound(attempt, method, history.round ? { ...params, ...history.round.params } : params)
    connection.noteResult(context.caller)
    if (!Predicate.isObject(result))
      return yield* malformed(attempt, `the result of ${method} is not an object`, result)
    if (method === "server/discover" && context.peer) return withoutAdvertisement(result)
    if (!connection.isModern || context.peer?.isModern) return result as Params
    const { resultType, ...rest } = result
    if (resultType !== "input_required") {
      history.round = undefined
      return (resultType === "complete" ? rest : result) as Params
    }
    yield* betweenRounds(attempt, result)
  }
})

const sendRound = (attempt: Attempt, method: string, given?: Params): Sent<unknown> => {
  const { call, connection } = attempt
  // A key holds for one hop, so one that a relay's client has sent goes no further.
  const params = given?._meta === undefined ? given : withoutMeta(given, [KEY])
  const mayHaveKey = connection.keys !== undefined || call.history.key !== undefined
  const isUnsafe = !call.isRepeatable && method === call.operation.method && !NEEDS_NO_KEY.test(method)
  return mayHaveKey && isUnsafe ? sendKeyed(attempt, method, params) : sendOnce(attempt, method, params)
}

/** Sends under a key. It takes a new one only when the host has said that the last one did not run. */
const sendKeyed = Effect.fnUntraced(function* (attempt: Attempt, method: string, params?: Params) {
  const { call, connection } = attempt
  let refusals = 0
  for (let unrun = 0; unrun < MAX_UNRUN; unrun++) {
    if (unrun > 1) yield* connection.timers.sleep(backoff(unrun - 1, MAX_UNRUN_DELAY, FIRST_UNRUN_DELAY))
    const key = call.history.key ?? (refusals < MAX_REFUSED_KEYS ? connection.keys?.next() : undefined)
    const result = yield* sendOnce(attempt, method, params, key)
    if (result !== UNRUN && result !== KEY_REFUSED) return result
    refusals = result === KEY_REFUSED ? refusals + 1 : 0
  }
  const message = `${connection.poolName}: the request was lost on its way ${MAX_UNRUN} times. The call did not run; try again later.`
  return yield* new Unavailable({ reason: "connect", message })
})

const sendOnce = (
  { call, connection, context }: Attempt,
  method: string,
  params?: Params,
  key?: string
): Sent<unknown> => {
  const { history, workflows } = call
  const refusal = errorIfSealed(connection.poolName, workflows) ?? connection.loss
  if (refusal) return Effect.fail(refusal)
  const prepared = connection.prepare(method, params, context, key)
  if (Result.isFailure(prepared)) return Effect.fail(prepared.failure)
  const pending = prepared.success
  history.requestId = pending.id
  let wasRefused = false
  let isUnrun = false
  const classify = (fault: Fault): Sent<unknown> => {
    wasRefused = fault._tag === "HttpError"
    const unrun = key && !pending.hasBegun ? unrunIn(fault, key) : undefined
    if (!unrun) return classifyFault(connection, fault, context, pending.hasBegun)
    isUnrun = true
    connection.keys?.onUnrun(unrun.advertisement, unrun.isFull)
    return Effect.succeed(pending.setback ? UNRUN : KEY_REFUSED)
  }
  return always(Effect.catch(connection.send(pending), classify), (exit) => {
    if (!isUnrun) history.advance(ranAfter(exit, pending.sent && !wasRefused))
    if (key && pending.sent) history.key = isUnrun || spendsKey(exit) ? undefined : key
  })
}

/** Whether the next request needs a new key: under this one, the host would only repeat its answer. */
const spendsKey = (exit: Exit.Exit<unknown, SessionError>): boolean =>
  Exit.isSuccess(exit) ||
  exit.cause.reasons.some((reason) => Cause.isFailReason(reason) && isHeaderMismatch(reason.error))

/** Between two rounds there is no pending request that closing the session would fail, so this watches for the close. */
const betweenRounds = (attempt: Attempt, result: Params): Effect.Effect<void, SessionError> => {
  const { call, connection, context } = attempt
  const failAsClosed = (): Sent<never> => classifyFault(connection, connection.closedFault(true), context)
  const closed = connection.until(() => connection.isClosed).pipe(Effect.flatMap(failAsClosed))
  const abandon = Effect.sync(() => call.history.advance("abandoned"))
  return Effect.onInterrupt(Effect.raceFirst(answerQuestions(attempt, result), closed), () => abandon)
}

/** Answers the questions in an `input_required` result, and keeps the answers for the next round. */
const answerQuestions = Effect.fnUntraced(function* (attempt: Attempt, result: Params) {
  const { inputRequests, requestState } = result
  const { history } = attempt.call
  const count = (history.round?.count ?? 0) + 1
  if (count > MAX_ROUNDS) return yield* invalid(attempt, "too-many-rounds", TOO_MANY_ROUNDS)
  const questions = Record.map(Predicate.isObject(inputRequests) ? inputRequests : {}, (each) =>
    answerInputRequest(attempt, each, "the call stopped")
  )
  const state = typeof requestState === "string" ? { requestState } : undefined
  const asksNothing = Record.isEmptyRecord(questions)
  if (asksNothing && !state) return yield* malformed(attempt, "the server wants input, and names none", result)
  if (asksNothing) yield* Effect.sleep(EMPTY_ROUND_PAUSE)
  const answers = asksNothing ? {} : { inputResponses: yield* Effect.all(questions, { concurrency: 16 }) }
  history.round = { count, params: { ...answers, ...state } }
})
