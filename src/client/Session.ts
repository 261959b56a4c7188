import type {
  CallToolResult,
  CompleteRequest,
  CompleteResult,
  CreateMessageRequest,
  CreateMessageResult,
  CreateMessageResultWithTools,
  ElicitRequest,
  ElicitResult,
  GetPromptResult,
  Implementation,
  ListRootsResult,
  Progress,
  Prompt,
  ReadResourceResult,
  Resource,
  ResourceTemplateType,
  ServerCapabilities,
  Tool
} from "@modelcontextprotocol/client"
import type { Duration, Effect, Schema, Scope, Stream } from "effect"
import type { Endpoint } from "../transport/Endpoint.ts"
import type { SessionError } from "../transport/Failures.ts"
import type { Identity } from "./Identity.ts"

/**
 * The calls of one MCP session. Interrupting one cancels it on the server. What a call's `onProgress` and `handlers`
 * require, the call requires.
 *
 * ```ts
 * import { Effect } from "effect"
 * import type { Session } from "mcp-sessions"
 *
 * export const search = (session: Session, query: string) =>
 *   session.callTool("search", { query }, { timeout: "1 minute", onProgress: ({ message }) => Effect.log(message) })
 * ```
 */
export interface Session {
  /**
   * Fails with `ToolError` if the result has `isError`. With `schema`, `structuredContent` is decoded. Where the tool
   * requires a task or the server starts one, it follows that to its result.
   */
  readonly callTool: {
    <A, O = Session.CallOptions>(
      name: string,
      args: object | undefined,
      options: Options<O> & Decoding<A>
    ): Effect.Effect<Session.StructuredResult<A>, SessionError, Session.Requirements<O>>
    <O = Session.CallOptions>(
      name: string,
      args?: object,
      options?: Options<O>
    ): Effect.Effect<CallToolResult, SessionError, Session.Requirements<O>>
  }
  /**
   * Calls a tool as a task, and returns once the server has taken it. Where the server does not offer that, it fails
   * with `RequestError` and sends no call. `timeout` limits the start alone; the other options hold for the task too.
   */
  readonly startTask: {
    <A, O = Session.CallOptions>(
      name: string,
      args: object | undefined,
      options: Options<O> & Decoding<A>
    ): Effect.Effect<
      Session.Task<Session.StructuredResult<A>, Session.Requirements<O>>,
      SessionError,
      Session.Requirements<O>
    >
    <O = Session.CallOptions>(
      name: string,
      args?: object,
      options?: Options<O>
    ): Effect.Effect<Session.Task<CallToolResult, Session.Requirements<O>>, SessionError, Session.Requirements<O>>
  }
  /** The task with this id, which another process may have started. It sends nothing until a member is run. */
  readonly task: {
    <A, O = Session.CallOptions>(
      id: string,
      options: Options<O> & Decoding<A>
    ): Session.Task<Session.StructuredResult<A>, Session.Requirements<O>>
    <O = Session.CallOptions>(id: string, options?: Options<O>): Session.Task<CallToolResult, Session.Requirements<O>>
  }
  readonly listTools: <O = Session.CallOptions>(
    options?: Options<O>
  ) => Effect.Effect<Array<Tool>, SessionError, Session.Requirements<O>>
  readonly listResources: <O = Session.CallOptions>(
    options?: Options<O>
  ) => Effect.Effect<Array<Resource>, SessionError, Session.Requirements<O>>
  readonly listResourceTemplates: <O = Session.CallOptions>(
    options?: Options<O>
  ) => Effect.Effect<Array<ResourceTemplateType>, SessionError, Session.Requirements<O>>
  readonly readResource: <O = Session.CallOptions>(
    uri: string,
    options?: Options<O>
  ) => Effect.Effect<ReadResourceResult, SessionError, Session.Requirements<O>>
  readonly listPrompts: <O = Session.CallOptions>(
    options?: Options<O>
  ) => Effect.Effect<Array<Prompt>, SessionError, Session.Requirements<O>>
  readonly getPrompt: <O = Session.CallOptions>(
    name: string,
    args?: Readonly<Record<string, string>>,
    options?: Options<O>
  ) => Effect.Effect<GetPromptResult, SessionError, Session.Requirements<O>>
  readonly complete: <O = Session.CallOptions>(
    params: CompleteRequest["params"],
    options?: Options<O>
  ) => Effect.Effect<CompleteResult, SessionError, Session.Requirements<O>>
  readonly ping: <O = Session.CallOptions>(
    options?: Options<O>
  ) => Effect.Effect<void, SessionError, Session.Requirements<O>>
  /** Sends any method, and gives its result as it came. With `schema`, the whole result is decoded. */
  readonly request: {
    <A, O = Session.CallOptions>(
      method: string,
      params: object | undefined,
      options: Options<O> & Decoding<A>
    ): Effect.Effect<A, SessionError, Session.Requirements<O>>
    <O = Session.CallOptions>(
      method: string,
      params?: object,
      options?: Options<O>
    ): Effect.Effect<Session.Params, SessionError, Session.Requirements<O>>
  }
  /** Sends a notification, such as `notifications/roots/list_changed`. The server gives no answer. */
  readonly notify: <O = Session.CallOptions>(
    method: string,
    params?: object,
    options?: Options<O>
  ) => Effect.Effect<void, SessionError, Session.Requirements<O>>
  /**
   * The changes of a resource. It holds the session while it is read. After a heal or a gap it subscribes again and, once
   * changes can be heard, says `resync`: read the resource anew.
   */
  readonly subscribe: (uri: string) => Stream.Stream<Session.ResourceEvent, SessionError>
  /** Holds the session while it is read. A reader that falls 1024 behind loses the oldest. */
  readonly notifications: Stream.Stream<Session.Notification, SessionError>
  readonly info: Effect.Effect<Session.Info, SessionError>
}

// The next four types are not exported. A user's declaration files then spell them out, and need not import this file.

/**
 * The `options` parameter of every call. `O` is inferred from the argument, in a branch that is never taken, for
 * `Session.Requirements` to read. The argument is checked as `CallOptions<unknown>` and not as `O`, which would accept a
 * misspelt option. Where there is no argument, as in `Parameters<…>` or inside a user's stub, it is plain `CallOptions`.
 */
type Options<O> =
  | Session.CallOptions
  | (O extends never
      ? O
      : O extends infer Given
        ? unknown extends Given
          ? never
          : Session.CallOptions<unknown>
        : never)

/** The services of the effect that a callback gives. One that gives `unknown` or `any` requires nothing. */
type RequiredBy<Callback> = Callback extends (input: never) => infer Answer
  ? Answer extends Effect.Effect<unknown, unknown, infer R>
    ? unknown extends R
      ? never
      : R
    : never
  : never

type RequiredByEach<Callbacks> = Callbacks extends object ? RequiredBy<Callbacks[keyof Callbacks]> : never

type Decoding<A> = { readonly schema: Schema.ConstraintDecoder<A> }

export declare namespace Session {
  type Params = { readonly [name: string]: unknown }

  /** What a callback gives: a value, or an effect of one. */
  type Answer<A, R = never> = A | Effect.Effect<A, unknown, R>

  type StructuredResult<A> = CallToolResult & { readonly structuredContent: A }

  /** A tool call that runs on the server by itself. One that was cancelled, died or is not known gives `OutcomeUnknown`. */
  interface Task<A = CallToolResult, R = never> {
    /** Where the server cannot name its callers, whoever has it can read the task. */
    readonly id: string
    readonly status: Effect.Effect<"working" | "input_required" | "completed" | "failed" | "cancelled", SessionError>
    /** Waits for its end, and puts its questions to the handlers. Interrupting this stops the wait, and not the task. */
    readonly result: Effect.Effect<A, SessionError, R>
    /** It does nothing to a task that has ended. */
    readonly cancel: Effect.Effect<void, SessionError>
  }

  /** `R` is what the callbacks may require. */
  interface CallOptions<R = never> {
    /** A hard limit on waiting, sending and repeats together. Default: the pool's `totalTimeout`. */
    readonly timeout?: Duration.Input | undefined
    /** Sent, never keyed. A credential here needs a `principal`. */
    readonly headers?: Endpoint.Headers | undefined
    /** Sent in `_meta`. */
    readonly meta?: Params | undefined
    /** Runs for each progress notification, in order. Its failure is logged, and the call goes on. */
    readonly onProgress?: ((progress: Progress) => unknown) | undefined
    /** Asked before the pool's handlers, where the transport tells whose request it is. */
    readonly handlers?: Handlers<R> | undefined
    /** The call may be repeated when its outcome is unknown. */
    readonly idempotent?: boolean | undefined
  }

  /** What the callbacks among a call's options `O` require. A handler is given a `Scope` of its own. */
  type Requirements<O> = O extends { readonly onProgress?: infer OnProgress; readonly handlers?: infer Handlers }
    ? RequiredBy<OnProgress> | Exclude<RequiredByEach<Handlers>, Scope.Scope>
    : never

  interface HandlerInput<P> {
    readonly params: P
    readonly identity: Identity
    /** The session that asked. Its calls need no permit, so they cannot deadlock the pool. */
    readonly session: Session
  }

  /** Answers to the server's own requests. */
  interface Handlers<R = never> {
    readonly elicitation?: ((input: HandlerInput<ElicitRequest["params"]>) => Answer<ElicitResult, R>) | undefined
    readonly sampling?:
      | ((
          input: HandlerInput<CreateMessageRequest["params"]>
        ) => Answer<CreateMessageResult | CreateMessageResultWithTools, R>)
      | undefined
    readonly roots?: ((input: HandlerInput<Params>) => Answer<ListRootsResult, R>) | undefined
  }

  interface Notification {
    readonly method: string
    readonly params?: Params | undefined
  }

  /** The `uri` of `updated` may be that of a part of the resource. */
  type ResourceEvent = { readonly type: "updated"; readonly uri: string } | { readonly type: "resync" }

  /** An attached session has had no handshake, so it knows no revision, server or capabilities. */
  interface Info {
    /** A secret: whoever has it may be able to use the session. */
    readonly sessionId: string | undefined
    /** Differs for each session that this pool opens or resumes. */
    readonly generation: number
    readonly revision: string | undefined
    readonly server: Implementation | undefined
    readonly capabilities: ServerCapabilities | undefined
    readonly instructions: string | undefined
  }
}
