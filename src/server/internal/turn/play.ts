/** Runs one tool call on its conversation, with a way to the client, in either era. Agents and toolkits share it. */
import type { CallToolResult } from "@modelcontextprotocol/server"
import { Effect, Predicate } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import type { Conversation } from "../../Conversations.ts"
import type { HostError } from "../../HostError.ts"
import type { Turn } from "../../Turn.ts"
import type { Handler } from "../conversation/owner.ts"
import { isTransient } from "../failures.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import type { OpenOptions, SessionRegistry } from "../session/registry.ts"
import { requireOwners, type Settings } from "../settings.ts"
import type { TaskOptions } from "../tasks/options.ts"
import { MAX_OPEN_QUESTIONS, type RunningTask } from "../tasks/runningTask.ts"
import type { Tasks } from "../tasks/tasks.ts"
import { handleOf } from "../tasks/wire.ts"
import type { TurnCaller, TurnClient } from "./caller.ts"
import { askByRequest, awaitAnswer, ELICIT, noAnswer, TurnQuestions } from "./elicitation.ts"
import { namesTurn, type RoundResult, Rounds } from "./rounds.ts"

/** What users' code is given of the request that it serves. */
export type Call = Omit<Turn, "request">

/** One tool call whose arguments have been checked. */
export interface TurnPlan {
  /** The tool's name. A later round must give the same one. */
  readonly name: string
  /** Whether it waits for the conversation's earlier exclusive turns. */
  readonly isExclusive: boolean
  /** Whether the conversation is that of `conversationId`, or else a new one, and not the connection's. */
  readonly multiTurn: boolean
  readonly conversationId: string | undefined
  /**
   * Must end soon after `call.signal` is aborted, unless it waits for a promise. A toolkit's tool calls `onStart` once it
   * has any approval that it needs.
   */
  readonly run: (call: Call, onStart?: () => void) => Effect.Effect<CallToolResult>
}

/** Run the result in a fiber that only the host's teardown interrupts: see `HostedSession.runHandler`. */
export type PlayTurn = (plan: TurnPlan, caller: TurnCaller) => Effect.Effect<RoundResult>

const nextTurns = new WeakMap<object, TurnPlan>()

/**
 * A result that is never sent: the runner plays `next` in its place. The result carries the plan because in revision
 * 2026-07-28 a later request collects it, and that request's own arguments are not the ones that were approved.
 */
export const continueWith = (next: TurnPlan): CallToolResult => {
  const result = { content: [] }
  nextTurns.set(result, next)
  return result
}

export const nextTurnOf = (result: RoundResult): TurnPlan | undefined => nextTurns.get(result)

type TurnOn = (session: HostedSession) => Effect.Effect<CallToolResult, HostError>

export const NOT_WAITING =
  "The turn that asked this question has ended, or waits on another replica. It may have done part of its work, and was not run again."

export const textResult = (text: string): CallToolResult => ({ content: [{ type: "text", text }] })

export const errorResult = (error: unknown): CallToolResult => {
  const message = Predicate.hasProperty(error, "message") && error.message ? error.message : error
  return { ...textResult(String(message)), isError: true }
}

/** `callerOf` gives the request in flight, if there is one. */
export const progressOf = (callerOf: () => Pick<TurnCaller, "_meta" | "notify"> | undefined): Turn["progress"] => {
  let last = 0
  return (report) =>
    Effect.suspend(() => {
      const caller = callerOf()
      const progressToken = caller?._meta?.progressToken
      if (!caller || progressToken === undefined) return Effect.void
      const given = Predicate.isString(report) ? { message: report } : report
      last = ("progress" in given ? given.progress : undefined) ?? last + 1
      const params = { ...given, progressToken, progress: last }
      return Effect.ignore(runCallback(() => caller.notify({ method: "notifications/progress", params })))
    })
}

/** `declared` is the `elicitation` capability of the client that started the task. */
const questionsOf = (task: RunningTask, declared: unknown): TurnQuestions =>
  new TurnQuestions(
    declared,
    (question) => awaitAnswer(task.ask(ELICIT, question)),
    task.controller.signal,
    MAX_OPEN_QUESTIONS
  )

type TurnSettings = Pick<Settings, "principal" | "anonymous" | "capacity">

/** `conversations` holds those of `multiTurn`, which clients name by id. */
export const makePlayTurn = (settings: TurnSettings, conversations: SessionRegistry): PlayTurn => {
  const rounds = new Rounds(settings.capacity)

  /** Runs the turn on the conversation with this id, or without an id on a new one. */
  const inMultiTurn = Effect.fnUntraced(function* (
    id: string | undefined,
    principal: string | undefined,
    turn: TurnOn
  ) {
    // The host checks this when it starts, but cannot see an agent inside a factory that wraps it.
    if (principal === undefined) yield* Effect.orDie(requireOwners(settings, "multiTurn"))
    const options: OpenOptions = { kind: "conversation", principal, open: () => Effect.undefined }
    if (id) return yield* turn(yield* conversations.use(id, options))
    const session = yield* conversations.create(options)
    // No client has the id of a new conversation yet, so one that never got as far as its first turn is of no use.
    const discard = Effect.map(Effect.ignore(session.owner.end), () => session.close("closed"))
    return yield* Effect.onError(turn(session), () => discard)
  }, Effect.scoped)

  const onConversation = (plan: TurnPlan, session: HostedSession, turnOn: TurnOn): ReturnType<TurnOn> =>
    plan.multiTurn ? inMultiTurn(plan.conversationId, session.principal, turnOn) : turnOn(session)

  /** Gives the task's handle once it holds its conversation. What stops it before that is answered as for a plain call. */
  const playAsTask = (
    plan: TurnPlan,
    caller: TurnCaller,
    tasks: Tasks,
    options: TaskOptions
  ): Effect.Effect<RoundResult> => {
    const { session, request, authInfo, elicitation } = caller
    const work = (task: RunningTask): ReturnType<TurnOn> => {
      const { controller, report: progress } = task
      const turns = (current: TurnPlan, hosted: HostedSession, conversation: Conversation): ReturnType<TurnOn> => {
        const { elicit, end } = questionsOf(task, elicitation)
        const call = { conversation, signal: controller.signal, authInfo, elicit, progress }
        const run = Effect.ensuring(
          Effect.suspend(() => current.run(call)),
          end
        )
        return Effect.flatMap(current.isExclusive ? hosted.owner.takeTurn(controller, run) : run, (result) => {
          const next = nextTurnOf(result)
          return next ? turns(next, hosted, conversation) : Effect.succeed(result)
        })
      }
      const turn = onConversation(plan, session, (hosted) =>
        hosted.runTask((conversation) => Effect.andThen(task.begin, turns(plan, hosted, conversation)), controller)
      )
      return request?.span ? Effect.withParentSpan(turn, request.span, { captureStackTrace: false }) : turn
    }
    return Effect.match(tasks.start(session.principal, options, caller.signal, work), {
      onSuccess: (task) => handleOf(task, caller.era._tag === "Modern") as RoundResult,
      onFailure: (error) => {
        if (request && isTransient(error)) request.retryableError = error
        return errorResult(error)
      }
    })
  }

  const play = (plan: TurnPlan, first: TurnCaller, client: TurnClient): Effect.Effect<CallToolResult> => {
    const { session, request, authInfo } = first
    let hasStarted = false
    const run: Handler<CallToolResult, never>["run"] = (conversation, signal) => {
      hasStarted = true
      const { elicit, end } = new TurnQuestions(first.elicitation, client.ask, signal)
      return Effect.ensuring(
        plan.run({ conversation, signal, authInfo, elicit, progress: progressOf(client.caller) }),
        end
      )
    }
    const turnOn: TurnOn = (hosted) => hosted.runHandler({ isTurn: plan.isExclusive, run }, client.signal)
    const answered = Effect.catch(onConversation(plan, session, turnOn), (error) => {
      if (request && !hasStarted && isTransient(error)) request.retryableError = error
      return Effect.succeed(errorResult(error))
    })
    return request?.span ? Effect.withParentSpan(answered, request.span, { captureStackTrace: false }) : answered
  }

  return (plan, caller) =>
    Effect.suspend(() => {
      const { era, signal } = caller
      if (era._tag === "Modern" && namesTurn(era.requestState)) {
        const resumed = rounds.resume(plan.name, caller, era.requestState, era.inputResponses)
        return resumed ?? Effect.succeed(errorResult(NOT_WAITING))
      }
      const { tasks } = caller.session
      if (tasks && caller.task) return playAsTask(plan, caller, tasks, caller.task)
      if (era._tag === "Modern" && caller.elicitation) {
        return rounds.begin(plan.name, caller, (client) => play(plan, caller, client))
      }
      const ask = era._tag === "Legacy" ? askByRequest(caller, era) : () => noAnswer("unsupported")
      return play(plan, caller, { signal, caller: () => caller, ask })
    })
}
