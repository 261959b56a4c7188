import { Deferred, Effect, Predicate } from "effect"
import type { Session } from "../../client/Session.ts"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { Params } from "../../protocol/messages.ts"
import { SUBSCRIPTION_ID_META_KEY } from "../../protocol/metaKeys.ts"
import { discovery, toModern } from "../../server/internal/backend/answers.ts"
import { elicitationIn } from "../../server/internal/turn/caller.ts"
import { errorResult, NOT_WAITING } from "../../server/internal/turn/play.ts"
import type { SessionRecord } from "../types.ts"
import type { FakeBackend } from "./backend.ts"
import { FakeCall, type FakeRequest, type PendingAnswer } from "./call.ts"
import type { Era, Incoming } from "./era.ts"

interface OpenQuestion {
  readonly method: string
  readonly params: Params | undefined
  readonly answer: PendingAnswer
}

/** A call, with what it has to say to the client's next request: its questions, oldest first, or in the end its reply. */
interface Rounds {
  readonly call: FakeCall
  readonly questions: Array<OpenQuestion>
  reply?: object
  /** Set between two rounds. */
  state?: string | undefined
}

const FILTERS: Readonly<Record<string, string>> = {
  "notifications/tools/list_changed": "toolsListChanged",
  "notifications/prompts/list_changed": "promptsListChanged",
  "notifications/resources/list_changed": "resourcesListChanged"
}

const filterOf = ({ record: { params } }: FakeRequest): Params =>
  Predicate.isObject(params?.notifications) ? params.notifications : {}

const asksFor = (filter: Params, { method, params }: Session.Notification): boolean =>
  method === "notifications/resources/updated"
    ? Array.isArray(filter.resourceSubscriptions) && filter.resourceSubscriptions.includes(params?.uri)
    : filter[FILTERS[method] ?? ""] === true

const sendOn = ({ id, response }: FakeRequest, { method, params }: Session.Notification): void =>
  response.sendEvent({ method, params: { ...params, _meta: { [SUBSCRIPTION_ID_META_KEY]: id } } })

/** A fake of revision 2026-07-28. A question ends its request, and the call waits here for the next round. */
export class ModernEra implements Era {
  readonly setUpMethods = ["server/discover", "subscriptions/listen"]
  private readonly backend: FakeBackend
  private readonly supervisor: Supervisor
  private readonly subscriptions = new Set<FakeRequest>()
  /** By `requestState`. */
  private readonly waiting = new Map<unknown, Rounds>()
  private lastState = 0

  constructor(backend: FakeBackend, supervisor: Supervisor) {
    this.backend = backend
    this.supervisor = supervisor
  }

  serve({ record, message, response }: Incoming): void {
    const request = message?.kind === "request" && { id: message.id, record, response }
    if (!request) response.send(message ? 202 : 405)
    else if (record.method === "server/discover") this.complete(request, discovery(this.backend.description))
    else if (record.method === "subscriptions/listen") this.subscribe(request)
    else if (record.params?.requestState === undefined) this.begin(request)
    else this.resume(request)
  }

  notify(notification: Session.Notification): void {
    for (const each of this.subscriptions) if (asksFor(filterOf(each), notification)) sendOn(each, notification)
  }

  forget(): void {
    for (const { call } of this.waiting.values()) call.cancel()
    this.waiting.clear()
  }

  records(): Array<SessionRecord> {
    return []
  }

  private complete({ id, record, response }: FakeRequest, result: Params): void {
    response.answer({ id, result: toModern(this.backend.description.serverInfo, record.method, result) })
  }

  private subscribe(request: FakeRequest): void {
    const { response } = request
    this.subscriptions.add(request)
    response.onDropped = () => this.subscriptions.delete(request)
    if (response.willBeCut) response.cut()
    sendOn(request, {
      method: "notifications/subscriptions/acknowledged",
      params: { notifications: filterOf(request) }
    })
  }

  private begin(request: FakeRequest): void {
    const call = new FakeCall(request, (method, params, answer) => {
      rounds.questions.push({ method, params, answer })
      this.endRoundIfDue(rounds)
    })
    const rounds: Rounds = { call, questions: [] }
    const conversation = this.backend.newConversation()
    const connection = { id: "", toolState: new Map(), conversation, elicitation: elicitationIn(call.meta) }
    const { serverInfo } = this.backend.description
    const work = Effect.map(this.backend.answer(call, connection), (result) =>
      toModern(serverInfo, request.record.method, result)
    )
    // Without a session, leaving is the client's only way to cancel.
    request.response.onDropped = call.cancel
    const fiber = call.start(this.supervisor, work, (reply) => {
      rounds.reply = reply
      this.endRoundIfDue(rounds)
    })
    fiber.addObserver(() => conversation.end())
  }

  private resume(request: FakeRequest): void {
    const { requestState, inputResponses } = request.record.params ?? {}
    const rounds = this.waiting.get(requestState)
    if (!rounds) {
      this.complete(request, errorResult(NOT_WAITING))
      return
    }
    this.waiting.delete(requestState)
    rounds.state = undefined
    rounds.call.request = request
    request.response.onDropped = rounds.call.cancel
    const isAnswered = Predicate.hasProperty(inputResponses, "question")
    const question = isAnswered && rounds.questions.shift()
    if (question) Deferred.doneUnsafe(question.answer, Effect.succeed(inputResponses.question))
    this.endRoundIfDue(rounds)
  }

  private endRoundIfDue(rounds: Rounds): void {
    const { call, questions, reply, state } = rounds
    const { id, response } = call.request
    const [question] = questions
    if (state !== undefined) return
    if (reply) {
      response.answer({ id, ...reply })
    } else if (question) {
      rounds.state = `fake-round-${++this.lastState}`
      this.waiting.set(rounds.state, rounds)
      const inputRequests = { question: { method: question.method, params: question.params } }
      this.complete(call.request, { resultType: "input_required", inputRequests, requestState: rounds.state })
    }
  }
}
