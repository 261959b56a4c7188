import { Context, Effect, type Fiber, Predicate } from "effect"
import { jsonLength } from "../../../protocol/json.ts"
import { Code, type Id, type Inbound, type Params, type RpcError } from "../../../protocol/messages.ts"
import { RELATED_TASK_KEY } from "../../../protocol/tasks.ts"
import type { Session } from "../../Session.ts"
import type { Basics } from "../basics.ts"
import { type Tally, Workflows } from "../call/tally.ts"
import type { RequestContext } from "./context.ts"
import { type HandlerFailure, hasHandler } from "./handlers.ts"
import type { PendingRequest } from "./pendingRequest.ts"

/** What answering needs of the connection. */
export interface Responder {
  readonly inFlight: ReadonlyArray<PendingRequest>
  readonly backgroundContext: RequestContext
  readonly maxQuestions: number
  answer(method: string, params: Params | undefined, context: RequestContext): Effect.Effect<Params, HandlerFailure>
  sendOneWay(message: object, context: RequestContext | undefined): Effect.Effect<void>
  fork(task: string, effect: Effect.Effect<void>): Fiber.Fiber<void>
}

interface Running {
  /** The request of ours that it is about, where that is known. */
  readonly about: PendingRequest | undefined
  readonly isPing: boolean
  readonly fiber: Fiber.Fiber<void>
}

/** For each session: who answers a question that belongs to no call, if the pool has no handler for it. */
export const standIns = new WeakMap<Responder, WeakRef<Session.Handlers>>()

/** For each session: the calls that follow a task, by its id, the latest first. */
const followers = new WeakMap<Responder, Map<unknown, ReadonlyArray<RequestContext>>>()

/** Until the result is called, a question that names this task goes to the handlers of `context`, on whichever stream it comes. */
export const takeQuestionsOf = (connection: Responder, taskId: string, context: RequestContext): (() => void) => {
  const byTask = followers.get(connection) ?? new Map<unknown, ReadonlyArray<RequestContext>>()
  followers.set(connection, byTask.set(taskId, [context, ...(byTask.get(taskId) ?? [])]))
  return () => {
    const others = byTask.get(taskId)?.filter((other) => other !== context) ?? []
    if (others.length > 0) byTask.set(taskId, others)
    else byTask.delete(taskId)
  }
}

const relatedTaskOf = ({ _meta }: Params = {}): unknown => {
  const related = Predicate.isObject(_meta) ? _meta[RELATED_TASK_KEY] : undefined
  return Predicate.isObject(related) ? related.taskId : undefined
}

const UNWRITABLE: RpcError = { code: Code.internalError, message: "The answer could not be written as JSON" }

/** The requests that the server has sent on one session, and that are being answered. */
export class ServerRequests {
  private readonly connection: Responder
  private readonly parts: Basics<"settings" | "warn">
  private readonly running = new Map<unknown, Running>()

  constructor(connection: Responder, parts: Basics<"settings" | "warn">) {
    this.connection = connection
    this.parts = parts
  }

  start({ id, method, params }: Extract<Inbound, { kind: "request" }>, known: PendingRequest | undefined): void {
    // Questions beyond the limit get no answer, since each refusal would cost us an HTTP request.
    if (this.running.size >= this.connection.maxQuestions || this.running.has(id)) return
    const named = followers.get(this.connection)?.get(relatedTaskOf(params))?.[0]
    const ofTask = named ?? (known ? undefined : this.onlyFollower(method))
    const about = known ?? (ofTask ? undefined : this.onlyCandidate(method))
    const isPing = method === "ping"
    const answered = Effect.flatMap(Effect.yieldNow, () => this.respond(id, method, params, ofTask ?? about?.context))
    const fiber = this.connection.fork("answer", answered)
    this.running.set(id, { about, isPing, fiber })
    fiber.addObserver(() => {
      this.running.delete(id)
      if (!isPing) for (const request of about ? [about] : this.connection.inFlight) request.restartSilenceTimer()
    })
  }

  /** Whether the server may be waiting for one of these answers before it answers `request`. */
  mayDelay(request: PendingRequest): boolean {
    return [...this.running.values()].some(({ about = request, isPing }) => !isPing && about === request)
  }

  stop(id: unknown): void {
    this.running.get(id)?.fiber.interruptUnsafe()
  }

  stopAllFor(request: PendingRequest): void {
    for (const { about, isPing, fiber } of this.running.values())
      if (about === request && !isPing) fiber.interruptUnsafe()
  }

  private respond(
    id: Id,
    method: string,
    params: Params | undefined,
    ofCall: RequestContext | undefined
  ): Effect.Effect<void> {
    const { connection } = this
    const handlers = hasHandler(this.parts.settings.handlers, method) ? undefined : standIns.get(connection)?.deref()
    const context: RequestContext = ofCall ?? { ...connection.backgroundContext, handlers }
    const answer = method === "ping" ? Effect.succeed({}) : connection.answer(method, params, context)
    const provided = context.services
      ? Effect.setContext(answer, context.services)
      : Effect.provideService(answer, Workflows, this.openWorkflows())
    // The server must get some answer, or it would wait for good.
    const reply = (message: object): Effect.Effect<void> =>
      connection.sendOneWay(jsonLength(message) < Infinity ? message : { id, error: UNWRITABLE }, ofCall)
    return Effect.matchEffect(provided, {
      onSuccess: (result) => reply({ id, result }),
      onFailure: ({ error, cause, isRelayed }) => {
        if (!isRelayed)
          this.parts.warn(error.message, `${this.parts.settings.name}: ${error.message}; the server was told.`, {
            cause
          })
        return reply({ id, error })
      }
    })
  }

  /** A question that names no request may be about any in flight, so its handler's calls count for all of their workflows. */
  private openWorkflows(): ReadonlyArray<Tally> {
    const all = this.connection.inFlight.flatMap(({ context }) =>
      Context.get(context.services ?? Context.empty(), Workflows)
    )
    return all.filter(({ isSealed }) => !isSealed)
  }

  /** FastMCP's questions name no task. With no pool handler and no other call, they can only be the one followed task's. */
  private onlyFollower(method: string): RequestContext | undefined {
    const [[only] = [], another] = followers.get(this.connection)?.values() ?? []
    // A proxy knows more about whose a question may be, and decides for itself.
    if (!only || another || only.peer || hasHandler(this.parts.settings.handlers, method)) return undefined
    return this.connection.inFlight.every((request) => request.method.startsWith("tasks/")) ? only : undefined
  }

  /** With no pool handler and one request in flight, a question can only be meant for that request's handler. */
  private onlyCandidate(method: string): PendingRequest | undefined {
    const [only, another] = this.connection.inFlight
    const isOnly =
      !another && !hasHandler(this.parts.settings.handlers, method) && hasHandler(only?.context.handlers, method)
    return isOnly ? only : undefined
  }
}
