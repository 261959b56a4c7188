/** Serves an agent over HTTP with no SDK server. The answers are those of the `McpServer` that `AgentServer` gives. */
import * as Sdk from "@modelcontextprotocol/server"
import { Effect, Predicate } from "effect"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import { Code, type RpcError } from "../../../protocol/messages.ts"
import { MODERN_REVISION } from "../../../protocol/revisions.ts"
import type { Backend, InboundRequest } from "../backend/backend.ts"
import { errorResponse } from "../backend/messages.ts"
import { JSON_TYPE } from "../http/refusal.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import type { BackendFactory } from "../session/registry.ts"
import { type Agent, infoOf, toolOf, validatorOf } from "./agent.ts"
import { elicitationIn, type TurnCaller } from "./caller.ts"
import { namesTurn, type RoundResult } from "./rounds.ts"
import { SessionClient } from "./sessionClient.ts"
import { errorResult, type RunTurn } from "./turn.ts"

type Answer<A = Sdk.Result> = Effect.Effect<A, RpcError>

const CAPABILITIES = { tools: { listChanged: true } }
const UNCACHED = { ttlMs: 0, cacheScope: "private" }
const NOT_FOUND: RpcError = { code: Code.methodNotFound, message: "Method not found" }
const MAX_ISSUES_LENGTH = 8192

const invalidParams = (message: string): Answer<never> => Effect.fail({ code: Code.invalidParams, message })

const decode = <A>(schema: Sdk.StandardSchemaV1Sync<unknown, A>, value: unknown, subject: string): Answer<A> => {
  const result = schema["~standard"].validate(value)
  if (!result.issues) return Effect.succeed(result.value)
  return invalidParams(`Invalid ${subject}: ${JSON.stringify(result.issues, null, 2).slice(0, MAX_ISSUES_LENGTH)}`)
}

/** Structured content that is no object is repeated as text, and before 2026-07-28 it must be wrapped in an object. */
const forEra = (result: Sdk.CallToolResult, isModern: boolean): Sdk.CallToolResult => {
  const { content, structuredContent: value } = result
  if (!isModern && result.resultType === "input_required") return errorResult("The agent asked for input, and cannot.")
  if (value === undefined || (Predicate.isObject(value) && !("toJSON" in value))) return result
  const hasText = content.some(({ type }) => type === "text")
  return {
    ...result,
    content: hasText ? content : [...content, { type: "text", text: JSON.stringify(value) }],
    structuredContent: isModern ? value : { result: value }
  }
}

/** Without `client`, the request is of revision 2026-07-28, and itself says all that is known of its sender. */
const callerOf = (
  session: HostedSession,
  request: InboundRequest,
  client: SessionClient | undefined,
  signal: AbortSignal
): TurnCaller => {
  const { _meta, requestState, inputResponses } = request.message.params ?? {}
  return {
    session,
    request,
    signal,
    _meta,
    authInfo: request.http?.mount.authInfo,
    elicitation: client ? client.elicitation : elicitationIn(_meta),
    notify: (notification) => request.send({ jsonrpc: "2.0", ...notification }),
    era: client?.eraOf(request) ?? { _tag: "Modern", requestState, inputResponses }
  }
}

const backendOf = (resultOf: (request: InboundRequest) => Answer): Backend => ({
  answer: (request) =>
    Effect.match(resultOf(request), {
      onSuccess: (result) => ({ jsonrpc: "2.0", id: request.message.id, result }),
      onFailure: (error) => errorResponse(request.message.id, error)
    })
})

/**
 * `sdk` serves the rest with the agent's `McpServer`: a transport given to `connect`, and in revision 2026-07-28 a
 * subscription, a notification, or a POST whose envelope or headers are wrong.
 */
export const agentBackends = (agent: Agent, runTurn: RunTurn, supervisor: Supervisor, sdk: BackendFactory) => {
  const { CallToolRequest, CallToolResult, InitializeRequest, ListToolsRequest } = Sdk.specTypeSchemas
  const serverInfo = infoOf(agent)
  const tools = [toolOf(agent)]

  const callTool = Effect.fnUntraced(function* (
    session: HostedSession,
    request: InboundRequest,
    client?: SessionClient
  ) {
    const { params } = yield* decode(CallToolRequest, request.message, "tools/call request")
    if (params.name !== agent.name) return yield* invalidParams(`Tool ${params.name} not found`)
    const input = validatorOf(agent)["~standard"].validate(params.arguments ?? {})
    if (!("value" in input)) {
      const issues = "issues" in input && input.issues.map(({ message }) => message).join(", ")
      return errorResult(`Input validation error: Invalid arguments for tool ${agent.name}: ${issues}`)
    }
    // Interrupting the request aborts `signal`. The turn has a fiber of its own, which waits for the agent to settle.
    const result = yield* Effect.callback<RoundResult>((resume, signal) => {
      const turn = runTurn(agent, input.value, callerOf(session, request, client, signal))
      const answered = Effect.catchDefect(turn, (defect) => Effect.succeed(errorResult(defect)))
      supervisor.forkForCaller("handler", answered).addObserver(resume)
    })
    if (!client && namesTurn(result.requestState)) return result
    return forEra(yield* decode(CallToolResult, result, "tools/call result"), !client)
  })

  const initialize = Effect.fnUntraced(function* ({ message }: InboundRequest, client: SessionClient) {
    const { params } = yield* decode(InitializeRequest, message, "params for initialize")
    client.elicitation = params.capabilities.elicitation
    const known = Sdk.SUPPORTED_PROTOCOL_VERSIONS.find((revision) => revision === params.protocolVersion)
    return { protocolVersion: known ?? Sdk.LATEST_PROTOCOL_VERSION, capabilities: CAPABILITIES, serverInfo }
  })

  const listTools = ({ message }: InboundRequest): Answer =>
    Effect.as(decode(ListToolsRequest, message, "params for tools/list"), { tools })

  const legacyResult = (session: HostedSession, request: InboundRequest, client: SessionClient): Answer => {
    const { method } = request.message
    if (method === "tools/call") return callTool(session, request, client)
    if (method === "tools/list") return listTools(request)
    if (method === "initialize") return initialize(request, client)
    return method === "ping" ? Effect.succeed({}) : Effect.fail(NOT_FOUND)
  }

  const modernResult = (session: HostedSession, request: InboundRequest): Answer => {
    const { method, id } = request.message
    if (method === "tools/call") return callTool(session, request)
    if (method === "tools/list") return Effect.map(listTools(request), (list) => ({ ...list, ...UNCACHED }))
    if (method === "server/discover") {
      return Effect.succeed({ supportedVersions: [MODERN_REVISION], capabilities: CAPABILITIES, ...UNCACHED })
    }
    // In this revision an unknown method also has a status of its own.
    request.http?.reply(404, JSON_TYPE, JSON.stringify(errorResponse(id, NOT_FOUND)))
    return Effect.fail(NOT_FOUND)
  }

  const complete = (result: Sdk.Result): Sdk.Result => {
    const _meta = { [Sdk.SERVER_INFO_META_KEY]: serverInfo, ...result._meta }
    return { resultType: "complete", ...result, _meta }
  }

  return {
    legacyHttp: (session) =>
      Effect.sync((): Backend => {
        const client = new SessionClient()
        const { answer } = backendOf((request) => legacyResult(session, request, client))
        return { answer, accept: (message) => client.accept(message) }
      }),
    modernHttp: (session, http, post) =>
      post.isWellFormedRequest
        ? Effect.succeed(backendOf((request) => Effect.map(modernResult(session, request), complete)))
        : sdk.modernHttp(session, http, post),
    transport: sdk.transport
  } satisfies BackendFactory
}
