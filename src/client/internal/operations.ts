/** What each method of a `Session` does on a connection. */
import {
  type CallToolResult,
  type Prompt,
  type Resource,
  type ResourceTemplateType,
  specTypeSchemas,
  type Tool
} from "@modelcontextprotocol/client"
import { Effect, Predicate, Schema } from "effect"
import { Code, type Params } from "../../protocol/messages.ts"
import { mirrorsOf } from "../../protocol/modern.ts"
import { InvalidResult, OutcomeUnknown, type SessionError, ToolError } from "../../transport/Failures.ts"
import { excerpt, mask } from "../../transport/internal/secrets.ts"
import { answer } from "./answers.ts"
import type { Call, Operation } from "./call.ts"
import type { Connection } from "./connection.ts"

type Outcome<A> = Effect.Effect<A, SessionError>

const MAX_ROUNDS = 100
/** The pause before a round that asks nothing, with which a server says "not yet". */
const EMPTY_ROUND_PAUSE = 250

const SAFE_METHODS =
  /^(ping|server\/discover|(tools|prompts|resources|resources\/templates)\/list|resources\/read|prompts\/get|completion\/complete)$/

const invalid = ({ pool }: Call, reason: InvalidResult["reason"], problem: string): Outcome<never> =>
  Effect.fail(new InvalidResult({ reason, message: `${pool.settings.name}: ${problem}.` }))

const quote = (text: string, connection: Connection, call: Call): string =>
  excerpt(mask(text, connection.circumstances(call).secrets))

/** Answers the questions in an `input_required` result, and keeps the answers for the next round. */
const nextRound = Effect.fnUntraced(function* (
  connection: Connection,
  call: Call,
  result: Params
): Effect.fn.Return<void, SessionError> {
  const count = (call.round?.count ?? 0) + 1
  const { inputRequests, requestState } = result
  const questions = Predicate.isObject(inputRequests) ? Object.entries(inputRequests) : []
  if (count > MAX_ROUNDS)
    return yield* invalid(call, "too-many-rounds", `the server still wants input after ${MAX_ROUNDS} rounds`)
  if (questions.length === 0) {
    if (typeof requestState !== "string")
      return yield* invalid(call, "malformed", "the server wants input, and names none")
    yield* Effect.sleep(EMPTY_ROUND_PAUSE)
  }
  const answers = yield* Effect.forEach(
    questions,
    ([key, question]) => {
      const { method, params } = Predicate.isObject(question) ? question : ({} as Params)
      const answered = answer(
        connection,
        call,
        typeof method === "string" ? method : "",
        Predicate.isObject(params) ? params : {}
      )
      return Effect.map(answered, (response) => [key, response] as const)
    },
    { concurrency: 16 }
  ).pipe(
    Effect.mapError(({ error, cause }) => {
      const message = `${call.pool.settings.name}: the call stopped for input that could not be given. ${error.message}.`
      return new OutcomeUnknown({ reason: "unfinished", message, ...(cause !== undefined && { cause }) })
    })
  )
  call.round = {
    count,
    params: {
      ...(answers.length > 0 && { inputResponses: Object.fromEntries(answers) }),
      ...(typeof requestState === "string" && { requestState })
    }
  }
})

/** One request to its final result. A repeat goes on from the round that it had reached. */
const send = (connection: Connection, call: Call, method: string, params: Params | undefined): Outcome<Params> => {
  const round = method === call.operation.method ? call.round : undefined
  return Effect.flatMap(connection.request(method, round ? { ...params, ...round.params } : params, call), (result) => {
    connection.answered(call.caller)
    if (!Predicate.isObject(result)) return invalid(call, "malformed", `the result of ${method} is not an object`)
    if (!connection.isModern) return Effect.succeed(result)
    const { resultType, ...rest } = result
    if (resultType !== "input_required") return Effect.succeed(resultType === "complete" ? rest : result)
    const answered = connection.betweenRounds(nextRound(connection, call, result), call)
    return Effect.flatMap(answered, () => send(connection, call, method, params))
  })
}

type SpecType = keyof typeof specTypeSchemas

/** The result goes on as it came, with whatever this SDK does not know yet. */
const check = <A>(call: Call, type: SpecType, result: Params): Outcome<A> => {
  const [issue] = specTypeSchemas[type]["~standard"].validate(result).issues ?? []
  if (!issue) return Effect.succeed(result as A)
  const path = excerpt(
    issue.path?.map((step) => String(Predicate.isObject(step) ? step.key : step)).join(".") ?? "",
    80
  )
  return invalid(
    call,
    "malformed",
    `the reply is not a valid ${type}${path && `, at ${path}`}. Assume that the call ran`
  )
}

const decode = (connection: Connection, call: Call, value: unknown): Outcome<unknown> => {
  const { schema } = call.options
  if (!schema) return Effect.succeed(value)
  return Effect.catch(Schema.decodeUnknownEffect(schema as Schema.Decoder<unknown>)(value), (error) =>
    invalid(
      call,
      "schema",
      `the call ran, but its result does not fit the schema: ${quote(error.message, connection, call)}`
    )
  )
}

export const read = <A>(method: string, type: SpecType, params: Params, target?: string): Operation<A> => ({
  method,
  target,
  safe: true,
  run: (connection, call) =>
    Effect.flatMap(send(connection, call, method, params), (result) => check<A>(call, type, result))
})

const list = <A>(method: string, type: SpecType, field: string, idOf: (item: A) => string): Operation<Array<A>> => ({
  method,
  safe: true,
  run: Effect.fnUntraced(function* (connection, call) {
    const { maxListPages } = call.pool.settings
    const items = new Map<string, A>()
    const cursors = new Set<unknown>()
    let cursor: unknown
    do {
      if (cursors.size >= maxListPages) {
        return yield* invalid(call, "too-many-pages", `${method} has over ${maxListPages} pages. Raise maxListPages`)
      }
      cursors.add(cursor)
      const { nextCursor, ...page } = yield* send(
        connection,
        call,
        method,
        cursor === undefined ? undefined : { cursor }
      )
      yield* check(call, type, page)
      for (const item of page[field] as Array<A>) if (!items.has(idOf(item))) items.set(idOf(item), item)
      cursor = typeof nextCursor === "string" ? nextCursor : undefined
    } while (!cursors.has(cursor))
    return [...items.values()]
  })
})

/** A server that declares no such capability and knows no such method has nothing to list. */
const orNone = <A>(
  operation: Operation<Array<A>>,
  capability: "tools" | "resources" | "prompts"
): Operation<Array<A>> => ({
  ...operation,
  run: (connection, call) =>
    Effect.catchIf(
      operation.run(connection, call),
      (error) =>
        error._tag === "RequestError" &&
        error.code === Code.methodNotFound &&
        (operation.method === "resources/templates/list" || !connection.handshake?.capabilities?.[capability]),
      () => Effect.succeed([])
    )
})

export const listResources = orNone(
  list<Resource>("resources/list", "ListResourcesResult", "resources", ({ uri }) => uri),
  "resources"
)

export const listResourceTemplates = orNone(
  list<ResourceTemplateType>(
    "resources/templates/list",
    "ListResourceTemplatesResult",
    "resourceTemplates",
    ({ name, uriTemplate }) => `${name} ${uriTemplate}`
  ),
  "resources"
)

export const listPrompts = orNone(
  list<Prompt>("prompts/list", "ListPromptsResult", "prompts", ({ name }) => name),
  "prompts"
)

const allTools = orNone(
  list<Tool>("tools/list", "ListToolsResult", "tools", ({ name }) => name),
  "tools"
)

const mirrorsHeaders = (connection: Connection): boolean =>
  connection.isModern && connection.pool.connector.kind === "http"

/** Learns which arguments go in headers, and hides the tools whose declarations are invalid. */
const learnMirrors = (connection: Connection, tools: Array<Tool>): Array<Tool> => {
  const { settings, telemetry } = connection.pool
  connection.mirrors = new Map()
  return tools.filter((tool) => {
    const mirrors = mirrorsOf(tool.inputSchema)
    if (mirrors?.length) connection.mirrors?.set(tool.name, mirrors)
    if (!mirrors) {
      telemetry.warn(
        "mirrors",
        `${settings.name}: the tool ${JSON.stringify(excerpt(tool.name, 80))} is hidden: its x-mcp-header is invalid.`
      )
    }
    return mirrors !== undefined
  })
}

export const listTools: Operation<Array<Tool>> = {
  ...allTools,
  run: (connection, call) =>
    Effect.map(allTools.run(connection, call), (tools) =>
      mirrorsHeaders(connection) ? learnMirrors(connection, tools) : tools
    )
}

/** A server refuses a call whose mirrored headers are missing. The list says which it wants. */
const sendMirrored = (
  connection: Connection,
  call: Call,
  method: string,
  params: Params | undefined
): Outcome<Params> => {
  const sent = send(connection, call, method, params)
  if (method !== "tools/call" || !mirrorsHeaders(connection)) return sent
  return Effect.catchIf(
    sent,
    (error) => error._tag === "RequestError" && error.code === Code.headerMismatch,
    (error) =>
      Effect.matchEffect(listTools.run(connection, call), {
        onFailure: () => Effect.fail(error),
        onSuccess: () => send(connection, call, method, params)
      })
  )
}

const toolError = (connection: Connection, call: Call, tool: string, result: CallToolResult): ToolError => {
  const text = result.content.flatMap((block) => (block.type === "text" ? [block.text] : [])).join(" ")
  const message = `${call.pool.settings.name}: the tool ${JSON.stringify(tool)} failed: ${quote(text, connection, call) || "see its result"}`
  return new ToolError({ reason: "tool", message, tool, result })
}

export const callTool = (name: string, args: Params | undefined): Operation<CallToolResult> => ({
  method: "tools/call",
  target: name,
  safe: false,
  run: (connection, call) =>
    sendMirrored(connection, call, "tools/call", { name, arguments: args ?? {} }).pipe(
      Effect.flatMap((result) => {
        // Some servers leave `content` out beside structured content.
        const whole =
          result.content === undefined && result.resultType === undefined ? { ...result, content: [] } : result
        return whole.content === undefined
          ? invalid(call, "malformed", "the reply is not a complete result. Assume that the call ran")
          : check<CallToolResult>(call, "CallToolResult", whole)
      }),
      Effect.flatMap((result) => {
        if (result.isError) return Effect.fail(toolError(connection, call, name, result))
        if (!call.options.schema) return Effect.succeed(result)
        return Effect.map(decode(connection, call, result.structuredContent), (structuredContent) => ({
          ...result,
          structuredContent
        }))
      })
    )
})

export const ping: Operation<void> = {
  method: "ping",
  safe: true,
  run: (connection, call) =>
    Effect.asVoid(send(connection, call, connection.isModern ? "server/discover" : "ping", undefined))
}

export const request = (method: string, params: Params | undefined): Operation => ({
  method,
  target:
    (method === "tools/call" || method === "prompts/get") && typeof params?.name === "string" ? params.name : undefined,
  safe: SAFE_METHODS.test(method),
  run: (connection, call) =>
    Effect.flatMap(sendMirrored(connection, call, method, params), (result) => decode(connection, call, result))
})
