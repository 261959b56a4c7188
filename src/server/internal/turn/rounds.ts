/**
 * Turns that ask questions in revision 2026-07-28. A question ends the request with `input_required`, and the turn
 * waits in this process until the client's next round names it by `requestState`. No round ever starts a turn again.
 */
import { randomUUID } from "node:crypto"
import type { CallToolResult, InputRequiredResult, JSONRPCMessage } from "@modelcontextprotocol/server"
import { Effect, Exit, Fiber, Predicate } from "effect"
import type { Question } from "../../Turn.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import type { Ask, TurnCaller, TurnClient } from "./caller.ts"
import { ANSWER_TIMEOUT, ELICIT, noAnswer } from "./elicitation.ts"

export type RoundResult = CallToolResult | InputRequiredResult

type Play = (client: TurnClient) => Effect.Effect<CallToolResult>

/** Tells the host's `requestState` from one that an agent has put in a result of its own. */
const STATE_PREFIX = "mcp-sessions/turn/"

export const namesTurn = (requestState: unknown): requestState is string =>
  Predicate.isString(requestState) && requestState.startsWith(STATE_PREFIX)

/** Whether this request brings a waiting turn its next round. */
export const isNextRound = (message: JSONRPCMessage): boolean =>
  "method" in message && message.method === "tools/call" && namesTurn(message.params?.requestState)

/** A request in flight, and how to end it. */
interface Round {
  readonly caller: TurnCaller
  readonly end: (result: Effect.Effect<RoundResult>) => void
}

interface OpenQuestion {
  /** Its name in `inputRequests`. It differs for each, so that a late answer is not taken for the next question's. */
  readonly key: string
  readonly params: Question
  readonly answer: (given: unknown) => void
}

/**
 * At any time a turn has one round in flight, or is in `Rounds.waiting` under a state that serves once, or has been
 * given up. From its first question until its result has been collected it keeps its first session in use, so that the
 * conversation lives on, and `capacity` and the principal's quota count it.
 */
class RoundTurn {
  readonly tool: string
  readonly session: HostedSession
  private readonly rounds: Rounds
  private readonly controller = new AbortController()
  private round: Round | undefined
  private question: OpenQuestion | undefined
  private questions = 0
  private result: Exit.Exit<CallToolResult> | undefined
  private release: (() => void) | undefined

  constructor(rounds: Rounds, tool: string, session: HostedSession) {
    this.rounds = rounds
    this.tool = tool
    this.session = session
  }

  /** Makes `caller` the round in flight and calls `proceed`. Ends with the turn's next question, or its result. */
  serve(caller: TurnCaller, proceed: () => void): Effect.Effect<RoundResult> {
    return Effect.callback((resume) => {
      caller.signal.addEventListener("abort", this.giveUp)
      const end: Round["end"] = (result) => {
        // The SDK aborts the signal of a request that it has answered.
        caller.signal.removeEventListener("abort", this.giveUp)
        this.round = undefined
        resume(result)
      }
      this.round = { caller, end }
      if (caller.signal.aborted) this.giveUp()
      proceed()
      this.endRoundIfDue()
    })
  }

  start(play: Play): void {
    const client = { signal: this.controller.signal, caller: () => this.round?.caller, ask: this.ask }
    // A defect is for the round's caller to report, so `Effect.exit` keeps it from the supervisor's log.
    this.session.supervisor.forkForCaller("handler", Effect.exit(play(client))).addObserver((exit) => {
      this.result = Exit.isSuccess(exit) ? exit.value : Exit.failCause(exit.cause)
      this.endRoundIfDue()
    })
  }

  /** A question that `responses` leaves out stays open, and so is asked again. */
  answer(responses: unknown): void {
    const { question } = this
    if (!question || this.controller.signal.aborted || !Predicate.hasProperty(responses, question.key)) return
    this.question = undefined
    question.answer(responses[question.key])
  }

  readonly giveUp = (): void => {
    this.controller.abort()
    this.releaseSession()
  }

  private readonly ask: Ask = (params) =>
    Effect.callback((resume) => {
      if (this.controller.signal.aborted) return resume(noAnswer("cancelled"))
      this.release ??= this.rounds.admit(this.session)
      if (!this.release) return resume(noAnswer("capacity"))
      const key = `question-${++this.questions}`
      this.question = { key, params, answer: (given) => resume(Effect.succeed(given)) }
      this.endRoundIfDue()
      return Effect.sync(() => {
        if (this.question?.key === key) this.question = undefined
      })
    })

  private endRoundIfDue(): void {
    const { round, result, question } = this
    if (round && result) {
      this.releaseSession()
      round.end(result)
    } else if (round && question && !this.controller.signal.aborted) {
      const inputRequests = { [question.key]: { method: ELICIT, params: question.params } }
      const asking = { resultType: "input_required", inputRequests, requestState: this.rounds.park(this) }
      round.end(Effect.succeed(asking as InputRequiredResult))
    }
  }

  private releaseSession(): void {
    const { release } = this
    this.release = undefined
    release?.()
  }
}

/** The turns of one host that may ask by rounds. */
export class Rounds {
  private readonly limit: number
  private readonly waiting = new Map<string, { readonly turn: RoundTurn; readonly expiry: Fiber.Fiber<void> }>()
  private admitted = 0

  constructor(capacity: number) {
    // Each next round needs a place too, so waiting turns must not be able to take them all.
    this.limit = Math.floor(capacity / 2)
  }

  /** Starts a turn, and gives the result of its first round. */
  begin(tool: string, caller: TurnCaller, play: Play): Effect.Effect<RoundResult> {
    const turn = new RoundTurn(this, tool, caller.session)
    return turn.serve(caller, () => turn.start(play))
  }

  /** Gives nothing if the state is unknown, used, expired or someone else's. Otherwise the result must run next. */
  resume(tool: string, caller: TurnCaller, state: string, responses: unknown): Effect.Effect<RoundResult> | undefined {
    const { turn, expiry } = this.waiting.get(state) ?? {}
    if (turn?.tool !== tool || turn.session.principal !== caller.session.principal) return undefined
    this.waiting.delete(state)
    expiry?.interruptUnsafe()
    return turn.serve(caller, () => turn.answer(responses))
  }

  /** Keeps the session open and in use until the result is called. Gives nothing at the limit. */
  admit(session: HostedSession): (() => void) | undefined {
    if (this.admitted >= this.limit) return undefined
    this.admitted++
    const [endUse, endTask] = [session.beginUse(), session.requests.beginTask()]
    return () => {
      this.admitted--
      endTask()
      endUse()
    }
  }

  /** Gives the state by which the next round finds the turn. If none comes in time, or its session closes, it is given up. */
  park(turn: RoundTurn): string {
    const state = `${STATE_PREFIX}${randomUUID()}`
    const expiry = turn.session.supervisor.fork("round wait", Effect.sleep(ANSWER_TIMEOUT))
    this.waiting.set(state, { turn, expiry })
    Fiber.runIn(expiry, turn.session.scope).addObserver(() => this.waiting.delete(state) && turn.giveUp())
    return state
  }
}
