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
import type { Duration, Effect, Schema, Stream } from "effect"
import type { Endpoint } from "../transport/Endpoint.ts"
import type { SessionError } from "../transport/Failures.ts"
import type { Identity } from "./Identity.ts"

/** The calls of one MCP session. Interrupting one cancels it on the server. */
export interface Session {
  /** Fails with `ToolError` if the result has `isError`. With `schema`, `structuredContent` is decoded. */
  readonly callTool: {
    <A>(
      name: string,
      args: object | undefined,
      options: Session.CallOptions & { readonly schema: Schema.ConstraintDecoder<A> }
    ): Effect.Effect<Session.StructuredResult<A>, SessionError>
    (name: string, args?: object, options?: Session.CallOptions): Effect.Effect<CallToolResult, SessionError>
  }
  readonly listTools: (options?: Session.CallOptions) => Effect.Effect<Array<Tool>, SessionError>
  readonly listResources: (options?: Session.CallOptions) => Effect.Effect<Array<Resource>, SessionError>
  readonly listResourceTemplates: (
    options?: Session.CallOptions
  ) => Effect.Effect<Array<ResourceTemplateType>, SessionError>
  readonly readResource: (uri: string, options?: Session.CallOptions) => Effect.Effect<ReadResourceResult, SessionError>
  readonly listPrompts: (options?: Session.CallOptions) => Effect.Effect<Array<Prompt>, SessionError>
  readonly getPrompt: (
    name: string,
    args?: Readonly<Record<string, string>>,
    options?: Session.CallOptions
  ) => Effect.Effect<GetPromptResult, SessionError>
  readonly complete: (
    params: CompleteRequest["params"],
    options?: Session.CallOptions
  ) => Effect.Effect<CompleteResult, SessionError>
  readonly ping: (options?: Session.CallOptions) => Effect.Effect<void, SessionError>
  /** Sends any method, and gives its result as it came. With `schema`, the whole result is decoded. */
  readonly request: {
    <A>(
      method: string,
      params: object | undefined,
      options: Session.CallOptions & { readonly schema: Schema.ConstraintDecoder<A> }
    ): Effect.Effect<A, SessionError>
    (method: string, params?: object, options?: Session.CallOptions): Effect.Effect<Session.Params, SessionError>
  }
  /** Holds the session while it is read. A reader that falls 1024 behind loses the oldest. */
  readonly notifications: Stream.Stream<Session.Notification, SessionError>
  readonly info: Effect.Effect<Session.Info, SessionError>
}

export declare namespace Session {
  type Params = { readonly [name: string]: unknown }

  /** What a callback gives: a value, or an effect of one. */
  type Answer<A, R = never> = A | Effect.Effect<A, unknown, R>

  type StructuredResult<A> = CallToolResult & { readonly structuredContent: A }

  interface CallOptions {
    /** A hard limit on waiting, sending and repeats together. Default: the pool's `totalTimeout`. */
    readonly timeout?: Duration.Input | undefined
    /** Sent, never keyed. A credential here needs a `principal`. */
    readonly headers?: Endpoint.Headers | undefined
    /** Sent in `_meta`. */
    readonly meta?: Params | undefined
    /** Runs for each progress notification, in order. Its failure is logged, and the call goes on. */
    readonly onProgress?: ((progress: Progress) => unknown) | undefined
    /** Asked before the pool's handlers, where the transport tells whose request it is. */
    readonly handlers?: Handlers | undefined
    /** The call may be repeated when its outcome is unknown. */
    readonly idempotent?: boolean | undefined
  }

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
