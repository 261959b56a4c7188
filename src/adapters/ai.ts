/** A session's tools for `effect/ai`: as a toolkit for a model, or as typed functions for a program. */
import type { CallToolResult, Tool as McpTool, Progress } from "@modelcontextprotocol/client"
import { Effect, type JsonSchema, Predicate, type Ref, Result, Schema, type Scope, Stream } from "effect"
import * as Tool from "effect/ai/Tool"
import * as Toolkit from "effect/ai/Toolkit"
import type { Session } from "../client/Session.ts"
import { InvalidConfig, PoolClosed, PoolExhausted } from "../core/Errors.ts"
import * as Opt from "../core/internal/options.ts"
import { modelName } from "../protocol/modelName.ts"
import * as Failures from "../transport/Failures.ts"
import { adviceIfNotRun, modelOutput } from "./internal/modelView.ts"
import { callTyped } from "./internal/typedCall.ts"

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
  /**
   * Given each failure but a `ToolError`. If it gives text, the model gets that as the call's failed result; if it gives
   * nothing, the program fails. `recoverIfNotRun` is a ready one. Default: the program fails.
   */
  readonly recover?:
    | ((input: {
        readonly error: Failures.SessionError
        readonly tool: McpTool
        readonly args: Session.Params
      }) => string | undefined)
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
  callOptions: Opt.optional(Opt.callback<ToolkitOptions["callOptions"]>()),
  recover: Opt.optional(Opt.callback<ToolkitOptions["recover"]>())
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

/** What `recover` gave, in the form in which a model gets any failure of a tool. */
const toToolError = (tool: string, text: string): Failures.ToolError =>
  new Failures.ToolError({
    reason: "tool",
    message: text,
    tool,
    result: { isError: true, content: [{ type: "text", text }] }
  })

/**
 * A `recover` for the failures after which the tool is known not to have run, so that a model may safely call it again.
 * The text names no server. `PoolClosed`, `SessionTerminated`, bad `callOptions`, and an `Unauthorized` that needs a login,
 * are left for the program.
 *
 * ```ts
 * import type { Session } from "mcp-sessions"
 * import { recoverIfNotRun, toolkit } from "mcp-sessions/ai"
 *
 * export const tools = (session: Session) => toolkit(session, { recover: recoverIfNotRun })
 * ```
 */
export const recoverIfNotRun = ({
  error,
  args
}: {
  readonly error: Failures.SessionError
  readonly args?: unknown
}): string | undefined => {
  const advice = adviceIfNotRun(error, args)
  return advice && `The tool did not run. ${advice}`
}

/**
 * Lists the session's tools, and gives them as the `toolkit` of `LanguageModel.generateText` or `streamText`.
 *
 * A `ToolError` goes to the model as a failed result. Every other `SessionError` fails the program, unless `recover`
 * takes it, so that a model never repeats a call whose outcome is unknown. Run the effect again to see a changed list.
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
  session: Omit<Session, "notify" | "subscribe" | "startTask" | "task">,
  options?: ToolkitOptions
): Effect.fn.Return<Toolkit.WithHandler<Record<string, SessionTool>>, Failures.SessionError | InvalidConfig> {
  const { prefix, filter, needsApproval, callOptions, recover } = yield* Opt.read("toolkit", fields, options)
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
      ).pipe(
        Effect.mapError((error) => {
          const text = error._tag === "ToolError" ? undefined : recover?.({ error, tool, args: args as Session.Params })
          return Predicate.isString(text) ? toToolError(tool.name, text) : error
        })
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

export interface TypedOptions {
  /** Goes before each tool's name on the wire, such as `"shop__"` for a hub's merged session. */
  readonly prefix?: string | undefined
  /** For a `multiTurn` server. Each call sends the id in it, if there is one, and puts there the id that comes back. */
  readonly conversationId?: Ref.Ref<string | undefined> | undefined
}

/** The `options` of a call, with the services that its callbacks require. */
type CallOptions<R1, R2> = Omit<Session.CallOptions, "onProgress" | "handlers"> & {
  readonly onProgress?: ((progress: Progress) => R1) | undefined
  readonly handlers?: Session.Handlers<R2> | undefined
}

/** A function for each of the `Tools`. The arguments may be left out if none is required. */
export type Typed<Tools extends Record<string, Tool.Any>> = {
  readonly [Name in keyof Tools]: <OnProgress = never, R = never>(
    ...call: Record<never, never> extends Tool.Parameters<Tools[Name]>
      ? [args?: Tool.Parameters<Tools[Name]>, options?: CallOptions<OnProgress, R>]
      : [args: Tool.Parameters<Tools[Name]>, options?: CallOptions<OnProgress, R>]
  ) => Effect.Effect<
    Tool.Success<Tools[Name]>,
    Tool.Failure<Tools[Name]> | Failures.SessionError,
    | Tool.ParametersEncodingServices<Tools[Name]>
    | Tool.ResultDecodingServices<Tools[Name]>
    | Session.Requirements<{ readonly onProgress: () => OnProgress }>
    | Exclude<R, Scope.Scope>
  >
}

const typedFields = {
  prefix: Opt.withDefault(Opt.field<string>("a string", Predicate.isString), ""),
  conversationId: Opt.optional(
    Opt.field<Ref.Ref<string | undefined>>("a Ref", (input) => Predicate.hasProperty(input, "ref"))
  )
}

/**
 * A function for each tool of a toolkit, which calls that tool on the session. It makes no request until one is run, and
 * needs no handlers. The server may be a `ToolkitServer`, or any other.
 *
 * A declared failure comes back decoded, and any other error of the tool as `ToolError`. A result that does not fit is
 * `InvalidResult`. With bad options, every call fails with `RequestError`.
 *
 * ```ts
 * import { Effect, Schema } from "effect"
 * import { Tool, Toolkit } from "effect/ai"
 * import type { Session } from "mcp-sessions"
 * import { typed } from "mcp-sessions/ai"
 *
 * class Unknown extends Schema.TaggedError<Unknown>()("Unknown", {}) {}
 *
 * const Shop = Toolkit.make(
 *   Tool.make("price", { parameters: Schema.Struct({ item: Schema.String }), success: Schema.Finite, failure: Unknown })
 * )
 *
 * export const priceOfTea = (session: Session) =>
 *   typed(session, Shop)
 *     .price({ item: "tea" })
 *     .pipe(Effect.catchTag("Unknown", () => Effect.succeed(0)))
 * ```
 */
export const typed = <Tools extends Record<string, Tool.Any>>(
  session: Pick<Session, "callTool">,
  toolkit: { readonly tools: Tools },
  options?: TypedOptions
): Typed<Tools> => {
  const settings = Opt.parse("typed", typedFields, options)
  const functionOf = (tool: Tool.Any) => (args: unknown, options?: Session.CallOptions) =>
    Result.isSuccess(settings)
      ? callTyped(session, tool, settings.success, args, options)
      : Effect.fail(new Failures.RequestError({ reason: "arguments", message: settings.failure.message }))
  const functions = Object.entries(toolkit.tools).map(([name, tool]): [string, unknown] => [name, functionOf(tool)])
  return Object.fromEntries(functions) as Typed<Tools>
}
