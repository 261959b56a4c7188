/**
 * Puts a session server's questions to a client of revision 2026-07-28. A question ends the client's request with
 * `input_required`, while the call waits upstream for the request of the next round. It is never sent again.
 */
import { randomUUID } from "node:crypto"
import { Effect, type Exit, type Fiber, Predicate } from "effect"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { Timer, Timers } from "../../core/internal/timers.ts"
import { Code, type Params, type RpcError } from "../../protocol/messages.ts"
import type { InboundRequest } from "../../server/internal/backend/backend.ts"
import { OutcomeUnknown, type SessionError } from "../../transport/Failures.ts"
import type { Forwarded } from "../calls/caller.ts"
import { MAX_CALLS } from "../servers.ts"

/** Tells the proxy's `requestState` from a server's, which is passed on. That server may be another proxy. */
const STATE_PREFIX = "mcp-sessions/call/"

/** The methods whose result may be `input_required`. */
export const TAKES_ROUNDS: ReadonlySet<string> = new Set(["tools/call", "prompts/get", "resources/read"])

export const namesWaitingCall = (state: unknown): state is string =>
  Predicate.isString(state) && state.startsWith(STATE_PREFIX)

export const NO_WAITING_CALL = new OutcomeUnknown({
  reason: "unfinished",
  message:
    "The call that asked for this input no longer waits in this process. It may have run in part, and was not run again."
})

/** A call that waits holds a permit, so those that were abandoned must leave room. Beyond this, the oldest is given up. */
const MAX_WAITING = MAX_CALLS / 2

const UNANSWERABLE: RpcError = { code: Code.internalError, message: "The call has ended" }

interface Question {
  readonly request: { readonly method: string; readonly params: Params | undefined }
  readonly answer: (given: Effect.Effect<Params, RpcError>) => void
}

/** At any time it has one round in flight, or waits in `WaitingCalls` for one request with its `requestState`, or has been given up. */
export class CallInRounds {
  /** What its next round must ask for again: the route, the method, and the name or URI. */
  readonly subject: string
  private readonly park: (call: CallInRounds) => string
  /** By their names in `inputRequests`, which are never used twice. */
  private readonly questions = new Map<string, Question>()
  private asked = 0
  private round: { readonly request: InboundRequest; readonly end: (outcome: Forwarded) => void } | undefined
  private fiber: Fiber.Fiber<unknown, unknown> | undefined
  private exit: Exit.Exit<Params, SessionError> | undefined

  constructor(subject: string, park: (call: CallInRounds) => string) {
    this.subject = subject
    this.park = park
  }

  /** The request of the round in flight. */
  get request(): InboundRequest | undefined {
    return this.round?.request
  }

  /** Makes `request` the round in flight and calls `proceed`. Ends with the next questions, or the call's outcome. */
  serve(request: InboundRequest, proceed: () => void): Forwarded {
    return Effect.callback((end) => {
      this.round = { request, end }
      proceed()
      this.endRoundIfDue()
      return Effect.sync(() => this.giveUp())
    })
  }

  follow(fiber: Fiber.Fiber<Params, SessionError>): void {
    this.fiber = fiber
    fiber.addObserver((exit) => {
      this.exit = exit
      for (const { answer } of [...this.questions.values()]) answer(Effect.fail(UNANSWERABLE))
      this.questions.clear()
      this.endRoundIfDue()
    })
  }

  ask(method: string, params: Params | undefined): Effect.Effect<Params, RpcError> {
    return Effect.callback((answer) => {
      if (this.exit) return answer(Effect.fail(UNANSWERABLE))
      const key = `question-${++this.asked}`
      this.questions.set(key, { request: { method, params }, answer })
      this.endRoundIfDue()
      return Effect.sync(() => this.questions.delete(key))
    })
  }

  /** A question that `responses` leaves out stays open, and so is asked again. */
  takeAnswers(responses: unknown): void {
    for (const [key, { answer }] of [...this.questions]) {
      const given = Predicate.isObject(responses) ? responses[key] : undefined
      if (Predicate.isObject(given) && this.questions.delete(key)) answer(Effect.succeed(given))
    }
  }

  giveUp(): void {
    this.round = undefined
    this.fiber?.interruptUnsafe()
  }

  private endRoundIfDue(): void {
    const { round, exit, questions } = this
    if (!round || (!exit && questions.size === 0)) return
    this.round = undefined
    const inputRequests = Object.fromEntries([...questions].map(([key, { request }]) => [key, request]))
    round.end(exit ?? Effect.succeed({ resultType: "input_required", inputRequests, requestState: this.park(this) }))
  }
}

export interface WaitingParts {
  readonly supervisor: Supervisor
  readonly timers: Timers
  /** How long a call waits for its next round. */
  readonly idle: number
}

/** The calls that wait for their next round. */
export class WaitingCalls {
  private readonly parts: WaitingParts
  private readonly waiting = new Map<unknown, { readonly call: CallInRounds; readonly expiry: Timer }>()

  constructor(parts: WaitingParts) {
    this.parts = parts
  }

  /** Starts the call that `send` makes, and gives the outcome of its first round. */
  begin(subject: string, request: InboundRequest, send: (call: CallInRounds) => Forwarded): Forwarded {
    const call = new CallInRounds(subject, this.park)
    return call.serve(request, () => call.follow(this.parts.supervisor.forkForCaller("call", send(call))))
  }

  /** Gives nothing unless the request brings a waiting call its next round. The call no longer waits then, so run the result at once. */
  resume(subject: string, request: InboundRequest): Forwarded | undefined {
    const { requestState, inputResponses } = request.message.params ?? {}
    const call = this.waiting.get(requestState)?.call.subject === subject ? this.take(requestState) : undefined
    return call?.serve(request, () => call.takeAnswers(inputResponses))
  }

  private take(state: unknown): CallInRounds | undefined {
    const { call, expiry } = this.waiting.get(state) ?? {}
    this.waiting.delete(state)
    this.parts.timers.clear(expiry)
    return call
  }

  private readonly park = (call: CallInRounds): string => {
    const state = `${STATE_PREFIX}${randomUUID()}`
    const expiry = this.parts.timers.after(this.parts.idle, () => this.take(state)?.giveUp())
    this.waiting.set(state, { call, expiry })
    if (this.waiting.size > MAX_WAITING) this.take(this.waiting.keys().next().value)?.giveUp()
    return state
  }
}
