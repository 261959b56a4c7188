/** A backend that serves tools with no SDK server. Its answers are those that an `McpServer` with the same tools gives. */
import {
  type CallToolRequest,
  type CallToolResult,
  type Implementation,
  LATEST_PROTOCOL_VERSION,
  type Result,
  SERVER_INFO_META_KEY,
  type StandardSchemaV1Sync,
  SUBSCRIPTION_ID_META_KEY,
  SUPPORTED_PROTOCOL_VERSIONS,
  specTypeSchemas,
  type Tool
} from "@modelcontextprotocol/server"
import { Effect, Predicate } from "effect"
import { Code, type RpcError } from "../../../protocol/messages.ts"
import { MODERN_REVISION } from "../../../protocol/revisions.ts"
import type { Backend, InboundRequest } from "./backend.ts"
import { errorResponse } from "./messages.ts"

export interface ToolServer {
  readonly info: Implementation
  readonly tools: ReadonlyArray<Tool>
  /** Is given only the names of `tools`, and checks the arguments itself. */
  readonly call: (params: CallToolRequest["params"], request: InboundRequest) => Effect.Effect<CallToolResult>
}

type Answer<A = Result> = Effect.Effect<A, RpcError>

export const CAPABILITIES = { tools: { listChanged: true } }

const NOT_FOUND: RpcError = { code: Code.methodNotFound, message: "Method not found" }
const UNCACHED = { ttlMs: 0, cacheScope: "private" }
const MAX_ISSUES_LENGTH = 8192

const invalidParams = (message: string): Answer<never> => Effect.fail({ code: Code.invalidParams, message })

const decode = <A>(schema: StandardSchemaV1Sync<unknown, A>, value: unknown, subject: string): Answer<A> => {
  const result = schema["~standard"].validate(value)
  if (!result.issues) return Effect.succeed(result.value)
  return invalidParams(`Invalid ${subject}: ${JSON.stringify(result.issues, null, 2).slice(0, MAX_ISSUES_LENGTH)}`)
}

/** Structured content that is no object is repeated as text, and before 2026-07-28 it must be wrapped in an object. */
const project = (result: CallToolResult, isModern: boolean): CallToolResult => {
  const { content, structuredContent: value } = result
  if (value === undefined || Predicate.isObject(value)) return result
  const hasText = content.some(({ type }) => type === "text")
  return {
    ...result,
    content: hasText ? content : [...content, { type: "text", text: JSON.stringify(value) }],
    structuredContent: isModern ? value : { result: value }
  }
}

const callTool = Effect.fnUntraced(function* (server: ToolServer, request: InboundRequest, isModern: boolean) {
  const { params } = yield* decode(specTypeSchemas.CallToolRequest, request.message, "tools/call request")
  if (!server.tools.some(({ name }) => name === params.name))
    return yield* invalidParams(`Tool ${params.name} not found`)
  const result = yield* server.call(params, request)
  return project(yield* decode(specTypeSchemas.CallToolResult, result, "tools/call result"), isModern)
})

const listTools = ({ tools }: ToolServer, { message }: InboundRequest): Answer =>
  Effect.as(decode(specTypeSchemas.ListToolsRequest, message, "tools/list request"), { tools })

const initialize = ({ info }: ToolServer, { message }: InboundRequest): Answer =>
  Effect.map(decode(specTypeSchemas.InitializeRequest, message, "initialize request"), ({ params }) => ({
    protocolVersion: SUPPORTED_PROTOCOL_VERSIONS.find((it) => it === params.protocolVersion) ?? LATEST_PROTOCOL_VERSION,
    capabilities: CAPABILITIES,
    serverInfo: info
  }))

/** Only a stream brings a subscription here. The tools never change, so nothing follows the acknowledgement. */
const subscribe = ({ message, send }: InboundRequest): Answer => {
  const { value: filter } = specTypeSchemas.SubscriptionFilter["~standard"].validate(message.params?.notifications) as {
    readonly value?: { readonly toolsListChanged?: boolean }
  }
  if (!filter)
    return invalidParams("Invalid params: 'notifications' is required and must be a valid SubscriptionFilter")
  const notifications = filter.toolsListChanged ? { toolsListChanged: true } : {}
  const params = { notifications, _meta: { [SUBSCRIPTION_ID_META_KEY]: message.id } }
  const acknowledge = async () => send({ jsonrpc: "2.0", method: "notifications/subscriptions/acknowledged", params })
  return Effect.andThen(Effect.ignore(Effect.tryPromise(acknowledge)), Effect.never)
}

const answerLegacy = (server: ToolServer, request: InboundRequest): Answer => {
  switch (request.message.method) {
    case "tools/call":
      return callTool(server, request, false)
    case "tools/list":
      return listTools(server, request)
    case "initialize":
      return initialize(server, request)
    case "ping":
      return Effect.succeed({})
    default:
      return Effect.fail(NOT_FOUND)
  }
}

const answerModern = (server: ToolServer, request: InboundRequest): Answer => {
  switch (request.message.method) {
    case "tools/call":
      return callTool(server, request, true)
    case "tools/list":
      return Effect.map(listTools(server, request), (list) => ({ ...list, ...UNCACHED }))
    case "server/discover":
      return Effect.succeed({ supportedVersions: [MODERN_REVISION], capabilities: CAPABILITIES, ...UNCACHED })
    case "subscriptions/listen":
      return subscribe(request)
    default:
      return Effect.fail(NOT_FOUND)
  }
}

/** In the modern era the caller has checked the envelope. */
export const toolBackend = (server: ToolServer, era: "legacy" | "modern"): Backend => {
  const stamp = (result: Result): Result => ({
    resultType: "complete",
    ...result,
    _meta: { [SERVER_INFO_META_KEY]: server.info, ...result._meta }
  })
  return {
    answer: (request) =>
      Effect.match(
        era === "legacy" ? answerLegacy(server, request) : Effect.map(answerModern(server, request), stamp),
        {
          onSuccess: (result) => ({ jsonrpc: "2.0", id: request.message.id, result }),
          onFailure: (error) => errorResponse(request.message.id, error)
        }
      )
  }
}
