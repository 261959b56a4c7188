/** A session's tools for `effect/ai`. */
import type { CallToolResult, Tool as McpTool } from "@modelcontextprotocol/client"
import { Effect, type JsonSchema, Predicate, Schema, Stream } from "effect"
import * as Tool from "effect/ai/Tool"
import * as Toolkit from "effect/ai/Toolkit"
import type { Session } from "../client/Session.ts"
import { InvalidConfig, PoolClosed, PoolExhausted } from "../core/Errors.ts"
import * as Opt from "../core/internal/options.ts"
import { modelName } from "../protocol/modelName.ts"
import * as Failures from "../transport/Failures.ts"
import { modelOutput } from "./internal/modelView.ts"

/** A tool of the server. Its result is the whole `CallToolResult`; the model gets the content as text and files. */
export type SessionTool = Tool.Tool<
  string,
  {
    readonly parameters: typeof Schema.Unknown
    readonly success: Schema.Codec<CallToolResult, unknown>
    readonly failure: Schema.Codec<Failures.SessionError, unknown>
    readonly failureMode: "error"
  }
>

export interface ToolkitOptions {
  /** Goes before each name, to keep two servers' tools apart. Up to 32 letters, digits, `_` and `-`. */
  readonly prefix?: string | undefined
  /** Which tools the model may use. Default: all. */
  readonly filter?: ((input: { readonly tool: McpTool }) => boolean) | undefined
  /** Whether this call waits for the approval that `effect/ai` asks for. Default: none does. */
  readonly needsApproval?: ((input: { readonly tool: McpTool; readonly args: Session.Params }) => boolean) | undefined
  /** Gives each call its `timeout`, `idempotent`, `onProgress` and so on. */
  readonly callOptions?:
    | ((input: { readonly tool: McpTool; readonly args: Session.Params }) => Session.CallOptions | undefined)
    | undefined
}

const fields = {
  prefix: Opt.withDefault(
    Opt.field<string>(
      "up to 32 letters, digits, underscores and hyphens",
      (input) => Predicate.isString(input) && /^[\w-]{0,32}$/.test(input)
    ),
    ""
  ),
  filter: Opt.optional(Opt.callback<ToolkitOptions["filter"]>()),
  needsApproval: Opt.optional(Opt.callback<ToolkitOptions["needsApproval"]>()),
  callOptions: Opt.optional(Opt.callback<ToolkitOptions["callOptions"]>())
}

/** Accepts anything, because the pool has validated the result already. */
const success = Schema.Unknown as Schema.Codec<CallToolResult, unknown>

const failure: Schema.Codec<Failures.SessionError, unknown> = Schema.Union([
  Failures.ToolError,
  Failures.InvalidResult,
  Failures.RequestError,
  Failures.SessionTerminated,
  Failures.Unavailable,
  Failures.Unauthorized,
  Failures.OutcomeUnknown,
  Failures.HookError,
  PoolExhausted,
  PoolClosed
])

/**
 * Turns a `ToolError` into a failed result for the model. `failureMode: "return"` cannot be used for this, because it
 * would hand the model every other `SessionError` too.
 */
const toFailedResult = (error: Failures.ToolError): Stream.Stream<Tool.HandlerResult<SessionTool>> => {
  const { _tag, reason, tool } = error
  const { _meta, ...result } = error.result
  return Stream.succeed({
    result: error,
    // This must fit the `failure` schema. The error's own message is replaced, because it names the server.
    encodedResult: { _tag, reason, message: "The tool failed.", tool, result },
    modelOutput: modelOutput(error.result),
    isFailure: true,
    failureOrigin: "handler",
    preliminary: false
  })
}

/**
 * Lists the session's tools, and gives them as the `toolkit` of `LanguageModel.generateText` or `streamText`.
 *
 * A `ToolError` goes to the model as a failed result. Every other `SessionError` fails the program, so that a model
 * never repeats a call whose outcome is unknown. Run the effect again to see a changed list.
 *
 * ```ts
 * import { Effect } from "effect"
 * import { LanguageModel } from "effect/ai"
 * import type { Session } from "mcp-sessions"
 * import { toolkit } from "mcp-sessions/ai"
 *
 * export const ask = Effect.fn(function* (session: Session, prompt: string) {
 *   const tools = yield* toolkit(session, { filter: ({ tool }) => tool.name !== "drop-table" })
 *   return yield* LanguageModel.generateText({ prompt, toolkit: tools })
 * })
 * ```
 */
export const toolkit = Effect.fnUntraced(function* (
  session: Omit<Session, "notify" | "subscribe">,
  options?: ToolkitOptions
): Effect.fn.Return<Toolkit.WithHandler<Record<string, SessionTool>>, Failures.SessionError | InvalidConfig> {
  const { prefix, filter, needsApproval, callOptions } = yield* Opt.read("toolkit", fields, options)
  const offered = (yield* session.listTools()).filter((tool) => filter?.({ tool }) ?? true)
  const entries = offered.map((tool) => ({
    tool: Tool.dynamic(modelName(prefix + tool.name), {
      description: tool.description ?? tool.title,
      parameters: tool.inputSchema as JsonSchema.JsonSchema,
      success,
      failure,
      needsApproval: needsApproval && ((args: Session.Params) => needsApproval({ tool, args })),
      toModelOutput: modelOutput
      // Strict mode is off, because in it model providers refuse most schemas that servers publish.
    }).annotate(Tool.Strict, false),
    // The casts are safe: `callTool` fails if the arguments are not an object.
    call: (args: unknown) =>
      Effect.suspend(() =>
        session.callTool(tool.name, args as Session.Params, callOptions?.({ tool, args: args as Session.Params }))
      )
  }))
  const declared = Toolkit.make(...entries.map(({ tool }) => tool))
  const handlers = yield* declared.toHandlers(Object.fromEntries(entries.map(({ tool, call }) => [tool.name, call])))
  const { tools, handle } = yield* Effect.provideContext(declared, handlers)
  return { tools, handle: (...call) => Effect.map(handle(...call), Stream.catchTag("ToolError", toFailedResult)) }
})

type ToolOf<T> = T extends Toolkit.WithHandler<infer Tools> ? Tools[keyof Tools] : never

/**
 * Joins toolkits that have their handlers: those of several sessions, and your own. `Toolkit.merge` takes only
 * toolkits that have none yet. Fails with `InvalidConfig` if two tools have the same name.
 *
 * ```ts
 * import { Effect } from "effect"
 * import type { Session } from "mcp-sessions"
 * import { merge, toolkit } from "mcp-sessions/ai"
 *
 * export const both = Effect.fn(function* (files: Session, mail: Session) {
 *   return yield* merge(yield* toolkit(files, { prefix: "files_" }), yield* toolkit(mail, { prefix: "mail_" }))
 * })
 * ```
 */
export const merge = <const Toolkits extends ReadonlyArray<{ readonly tools: object; readonly handle: unknown }>>(
  ...toolkits: Toolkits
): Effect.Effect<Toolkit.WithHandler<Record<string, ToolOf<Toolkits[number]>>>, InvalidConfig> =>
  Effect.gen(function* () {
    type Merged = Toolkit.WithHandler<Record<string, ToolOf<Toolkits[number]>>>
    const owners = new Map<string, Merged>()
    for (const each of toolkits) {
      if (!Predicate.isFunction(each?.handle)) {
        return yield* Opt.invalid("merge", "toolkits", "toolkits with their handlers: yield each one first")
      }
      for (const name of Object.keys(each.tools)) {
        if (owners.has(name)) {
          const message = `merge: two tools are named ${JSON.stringify(name)}. Give a session's toolkit a prefix.`
          return yield* new InvalidConfig({ reason: "invalid", option: "prefix", message })
        }
        owners.set(name, each as Merged)
      }
    }
    // An unknown name goes to an empty toolkit, which fails with `effect/ai`'s own error for that.
    const empty = (yield* Toolkit.empty) as unknown as Merged
    return {
      tools: Object.fromEntries([...owners].map(([name, { tools }]) => [name, tools[name]])) as Merged["tools"],
      handle: (name, ...rest) => (owners.get(name) ?? empty).handle(name, ...rest)
    }
  })
