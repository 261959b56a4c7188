import type { PromptMessage, ReadResourceResult } from "@modelcontextprotocol/server"
import { Effect, type Schema, type Scope } from "effect"
import type * as Tool from "effect/ai/Tool"
import type * as Toolkit from "effect/ai/Toolkit"
import * as Opt from "../core/internal/options.ts"
import type { ServerFactory } from "./Connection.ts"
import { serversWithTasks } from "./internal/tasks/options.ts"
import { catalogs } from "./internal/toolkit/catalog.ts"
import { CurrentCall } from "./internal/toolkit/current.ts"
import { catalogFields, readCatalog } from "./internal/toolkit/readCatalog.ts"
import type { TaskOption, Turn } from "./Turn.ts"

// The types that are not exported are spelt out in a user's declaration files.

/** A failure is the text that the client is shown. */
type Answer<A, R> = A | Effect.Effect<A, string, R>

type Contents = string | Uint8Array | ReadResourceResult

type Messages = string | ReadonlyArray<PromptMessage>

type Fields = Schema.Struct.Fields & Readonly<Record<string, { readonly DecodingServices: never }>>

type Labels = { readonly name: string; readonly title?: string | undefined; readonly description?: string | undefined }

/** Suggests values for a parameter, from what the user has typed and from the other arguments so far. */
type Completion<Names extends PropertyKey, R> = {
  readonly [Name in Names]?: (input: {
    readonly value: string
    readonly arguments: Readonly<Record<string, string>>
  }) => Answer<ReadonlyArray<string>, R>
}

type Parameterised<P extends Fields, A, R1, R2> = Labels & {
  /** Each arrives as text, and is decoded by its schema. */
  readonly parameters?: P | undefined
  readonly completion?: Completion<keyof NoInfer<P>, R2> | undefined
  readonly content: (params: Schema.Struct.Type<NoInfer<P>>) => Answer<A, R1>
}

/** The same, once its parameters have been checked against its `content`. */
type Erased<A, R> = Labels & {
  readonly parameters?: Fields | undefined
  readonly completion?: Completion<string, R> | undefined
  readonly content: (params: never) => Answer<A, R>
}

type Media = { readonly mimeType?: string | undefined }

/** The services of an effect, or of the effect that a callback gives. */
type RequiredBy<T> =
  T extends Effect.Effect<unknown, unknown, infer R> ? R : T extends (input: never) => infer A ? RequiredBy<A> : never

type RequiredByEach<T> = T extends object ? RequiredBy<T[keyof T]> : never

/** A resource with a fixed URI, or a template from `ToolkitServer.resource`. `R` is what its content requires. */
export type Resource<R = never> =
  | (Labels & Media & { readonly uri: string; readonly content: Answer<Contents, R> })
  | (Erased<Contents, R> & Media & { readonly uriTemplate: string })

/** A prompt. One with parameters comes from `ToolkitServer.prompt`. */
export type Prompt<R = never> = Erased<Messages, R>

/** What a server requires: the handlers and services of its `Tools`, and the services of its resources and prompts. */
export type Requirements<Tools extends Record<string, Tool.Any>, Offered = never> = [
  // The tuple drops this alias's name, which a program that imports only the fake could not write in its declarations.
  | Tool.HandlersFor<Tools>
  | Exclude<
      | Tool.HandlerServices<Tools[keyof Tools]>
      | (Offered extends { readonly content: infer Content; readonly completion?: infer Completions }
          ? RequiredBy<Content> | RequiredByEach<Completions>
          : never),
      Scope.Scope
    >
][0]

export interface Options<
  Tools extends Record<string, Tool.Any>,
  Resources extends ReadonlyArray<Resource<unknown>> = ReadonlyArray<Resource>,
  Prompts extends ReadonlyArray<Prompt<unknown>> = ReadonlyArray<Prompt>
> {
  /** The server's name. */
  readonly name: string
  /** Default: `"1.0.0"`. */
  readonly version?: string | undefined
  /** Tells a model how to use the server. */
  readonly instructions?: string | undefined
  /** The host requires its handlers: provide the layer that `toolkit.toLayer` gives. */
  readonly toolkit: Toolkit.Toolkit<Tools>
  readonly resources?: Resources | undefined
  readonly prompts?: Prompts | undefined
  /**
   * Every tool gains a `conversationId` argument, to which the conversation belongs, so it goes on across stateless calls.
   * Its calls run one at a time. The host then needs `principal`, `auth` or `anonymous`. Default: false.
   */
  readonly multiTurn?: boolean | undefined
  /** Runs calls as tasks for clients that can follow them, and as plain calls for the rest. */
  readonly task?: TaskOption | undefined
}

/** What a handler knows of the request that it serves. The caller is `conversation.principal`. */
export interface Call extends Omit<Turn, "request"> {}

const SUBJECT = "ToolkitServer"

/**
 * An `effect/ai` toolkit as the `server` of a host, which answers for it with no SDK server. Bad options fail the
 * construction of that host.
 *
 * A handler is interrupted when its call is cancelled. Its declared failure is a tool error; anything else is logged, and
 * not shown. A tool with `needsApproval` is put to the user first, and refused if the client cannot ask.
 *
 * ```ts
 * import { Effect, Layer, Schema } from "effect"
 * import { Tool, Toolkit } from "effect/ai"
 * import { SessionHost, ToolkitServer } from "mcp-sessions/server"
 *
 * const Text = Toolkit.make(
 *   Tool.make("shout", { parameters: Schema.Struct({ text: Schema.String }), success: Schema.String })
 * )
 *
 * export const Host = SessionHost.layer({ server: ToolkitServer.make({ name: "text", toolkit: Text }) }).pipe(
 *   Layer.provide(Text.toLayer({ shout: ({ text }) => Effect.succeed(text.toUpperCase()) }))
 * )
 * ```
 */
export const make = <
  Tools extends Record<string, Tool.Any>,
  Resources extends ReadonlyArray<Resource<unknown>> = [],
  Prompts extends ReadonlyArray<Prompt<unknown>> = []
>(
  options: Options<Tools, Resources, Prompts>
): ServerFactory<Requirements<Tools, Resources[number] | Prompts[number]>> => {
  const server = (): never => {
    throw new TypeError("A ToolkitServer has no McpServer to give. Make it the host's server option itself.")
  }
  catalogs.set(
    server,
    Effect.flatMap(Opt.read(SUBJECT, catalogFields, options), (given) => readCatalog(SUBJECT, given))
  )
  if (options?.task !== undefined) serversWithTasks.add(server)
  return server
}

/**
 * The call of the handler, resource or prompt that runs this effect. It requires no service. Anywhere else it dies.
 *
 * ```ts
 * import { Effect } from "effect"
 * import { ToolkitServer } from "mcp-sessions/server"
 *
 * export const greet = Effect.gen(function* () {
 *   const { progress, conversation } = yield* ToolkitServer.current
 *   yield* progress("Looking you up")
 *   return `Hello, ${conversation.principal ?? "stranger"}.`
 * })
 * ```
 */
export const current: Effect.Effect<Call> = Effect.flatMap(CurrentCall, (call) =>
  call ? Effect.succeed(call) : Effect.die(new TypeError("current needs a handler of a ToolkitServer or a FakeServer."))
)

/**
 * A resource template, whose `content` is typed by its `parameters`. A resource with a fixed `uri` is a plain object.
 * Variables are percent-decoded, so any of them can hold `/` and `..`: check one before you join it to a path.
 *
 * ```ts
 * import { Schema } from "effect"
 * import { ToolkitServer } from "mcp-sessions/server"
 *
 * export const Square = ToolkitServer.resource({
 *   uriTemplate: "maths://squares/{n}",
 *   name: "square",
 *   parameters: { n: Schema.Int },
 *   content: ({ n }) => String(n * n)
 * })
 * ```
 */
export const resource = <P extends Fields = Record<never, never>, R1 = never, R2 = never>(
  options: Parameterised<P, Contents, R1, R2> & Media & { readonly uriTemplate: string }
): Resource<R1 | R2> => options as Resource<R1 | R2>

/**
 * A prompt, whose `content` is typed by its `parameters`. A string is one message from the user.
 *
 * ```ts
 * import { Schema } from "effect"
 * import { ToolkitServer } from "mcp-sessions/server"
 *
 * export const Review = ToolkitServer.prompt({
 *   name: "review",
 *   parameters: { code: Schema.String },
 *   content: ({ code }) => `Review this code:\n${code}`
 * })
 * ```
 */
export const prompt = <P extends Fields = Record<never, never>, R1 = never, R2 = never>(
  options: Parameterised<P, Messages, R1, R2>
): Prompt<R1 | R2> => options as Prompt<R1 | R2>
