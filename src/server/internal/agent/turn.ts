/** One call of an agent's tool, from its arguments to its result. */
import type { CallToolResult } from "@modelcontextprotocol/server"
import { Cause, Effect, Option, Predicate } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import type { HostError } from "../../HostError.ts"
import type { Turn } from "../../Turn.ts"
import { runUntilAborted } from "../callbacks.ts"
import type { Handler } from "../conversation/owner.ts"
import { isTransient } from "../failures.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import type { OpenOptions, SessionRegistry } from "../session/registry.ts"
import { requireOwners, type Settings } from "../settings.ts"
import type { Agent, AgentArguments } from "./agent.ts"
import type { TurnCaller, TurnClient } from "./caller.ts"
import { askByRequest, noAnswer, TurnQuestions } from "./elicitation.ts"
import { namesTurn, type RoundResult, Rounds } from "./rounds.ts"

/** Run the result in a fiber that only the host's teardown interrupts: see `HostedSession.runHandler`. */
export type RunTurn = (agent: Agent, input: AgentArguments, caller: TurnCaller) => Effect.Effect<RoundResult>

type TurnOn = (session: HostedSession) => Effect.Effect<CallToolResult, HostError>

const NOT_WAITING =
  "The turn that asked this question has ended, or waits on another replica. It may have done part of its work, and was not run again."

const textResult = (text: string): CallToolResult => ({ content: [{ type: "text", text }] })

export const errorResult = (error: unknown): CallToolResult => {
  const message = Predicate.hasProperty(error, "message") && error.message ? error.message : error
  return { ...textResult(String(message)), isError: true }
}

const toResult = (value: unknown): Effect.Effect<CallToolResult> => {
  if (Predicate.isString(value)) return Effect.succeed(textResult(value))
  if (Predicate.isObject(value) && (Array.isArray(value.content) || "structuredContent" in value)) {
    const { content = textResult(JSON.stringify(value.structuredContent)).content } = { content: [], ...value }
    return Effect.succeed({ ...value, content })
  }
  return Effect.die(new TypeError("run must give a string or a tool result."))
}

/** Some clients show a model only the text, and some only the structured content. So each has the answer and the id. */
const withId = (result: CallToolResult, id: string): CallToolResult => {
  const { content, structuredContent } = result
  const text = content.flatMap((block) => (block.type === "text" ? [block.text] : [])).join("\n")
  const rest = Predicate.isObject(structuredContent) ? structuredContent : { result: structuredContent ?? text }
  return {
    ...result,
    content: [...content, { type: "text", text: `conversationId: ${id}` }],
    structuredContent: { ...rest, conversationId: id }
  }
}

const progressOf = (client: TurnClient): Turn["progress"] => {
  let last = 0
  return (report) =>
    Effect.suspend(() => {
      const caller = client.caller()
      const progressToken = caller?._meta?.progressToken
      if (!caller || progressToken === undefined) return Effect.void
      const given = Predicate.isString(report) ? { message: report } : report
      last = ("progress" in given ? given.progress : undefined) ?? last + 1
      const params = { ...given, progressToken, progress: last }
      return Effect.ignore(runCallback(() => caller.notify({ method: "notifications/progress", params })))
    })
}

type TurnSettings = Pick<Settings, "name" | "principal" | "anonymous" | "capacity">

/** `conversations` holds those of `multiTurn`, which clients name by id. */
export const makeRunTurn = (settings: TurnSettings, conversations: SessionRegistry): RunTurn => {
  const rounds = new Rounds(settings.capacity)

  const reportFailure = (agent: Agent, cause: Cause.Cause<unknown>): Effect.Effect<CallToolResult> => {
    const error = Cause.findErrorOption(cause)
    if (Option.isSome(error)) return Effect.succeed(errorResult(error.value))
    const log = Effect.logError(`${settings.name}: the agent ${agent.name} failed with a defect.`, cause)
    return Effect.as(log, errorResult("The agent failed unexpectedly."))
  }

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

  const play = (
    agent: Agent,
    input: AgentArguments,
    first: TurnCaller,
    client: TurnClient
  ): Effect.Effect<CallToolResult> => {
    const { session, request, authInfo } = first
    let hasStarted = false
    const run: Handler<CallToolResult, never>["run"] = (conversation, signal) => {
      hasStarted = true
      const { elicit, end } = new TurnQuestions(first.elicitation, client.ask, signal)
      const turn = { request: input.request, conversation, signal, authInfo, elicit, progress: progressOf(client) }
      return runUntilAborted(() => agent.run(turn), signal).pipe(
        Effect.ensuring(end),
        Effect.flatMap(toResult),
        Effect.catchCause((cause) => reportFailure(agent, cause)),
        Effect.map((result) => (agent.multiTurn ? withId(result, conversation.id) : result))
      )
    }
    const turnOn: TurnOn = (hosted) => hosted.runHandler({ isTurn: true, run }, client.signal)
    const turn = agent.multiTurn ? inMultiTurn(input.conversationId, session.principal, turnOn) : turnOn(session)
    const answered = Effect.catch(turn, (error) => {
      if (request && !hasStarted && isTransient(error)) request.retryableError = error
      return Effect.succeed(errorResult(error))
    })
    return request?.span ? Effect.withParentSpan(answered, request.span, { captureStackTrace: false }) : answered
  }

  return (agent, input, caller) =>
    Effect.suspend(() => {
      const { era, signal } = caller
      if (era._tag === "Modern" && namesTurn(era.requestState)) {
        const resumed = rounds.resume(agent, caller, era.requestState, era.inputResponses)
        return resumed ?? Effect.succeed(errorResult(NOT_WAITING))
      }
      if (era._tag === "Modern" && caller.elicitation) {
        return rounds.begin(agent, caller, (client) => play(agent, input, caller, client))
      }
      const ask = era._tag === "Legacy" ? askByRequest(caller, era) : () => noAnswer("unsupported")
      return play(agent, input, caller, { signal, caller: () => caller, ask })
    })
}
