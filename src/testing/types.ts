/** What a fake is given, and what it records. Users know these types as members of `FakeServer`. */
import type { CallToolResult, Tool as McpTool, Progress } from "@modelcontextprotocol/client"
import type { Duration, Effect } from "effect"
import type * as Toolkit from "effect/ai/Toolkit"
import type { Session } from "../client/Session.ts"
import type { Conversations } from "../server/Conversations.ts"
import type { Prompt, Resource } from "../server/ToolkitServer.ts"
import type { TaskOption } from "../server/Turn.ts"

type Params = Session.Params

/** What goes wrong with one request. */
export type Fault = {
  /** The JSON-RPC method, or `"GET"` or `"DELETE"`. Default: the next request that is no handshake or subscription. */
  readonly method?: string | undefined
} & (
  | {
      /** Answers with this status, and runs nothing. */
      readonly type: "status"
      readonly status: number
      readonly body?: string | undefined
      readonly headers?: Readonly<Record<string, string>> | undefined
    }
  /** Runs the request, and then drops the connection in place of the answer. */
  | { readonly type: "cut" }
  /** Takes the request, runs nothing and never answers. */
  | { readonly type: "hang" }
  /** Waits before it handles the request. */
  | { readonly type: "delay"; readonly duration: Duration.Input }
)

/** A session, as the server sees it. It is `deleted` by the client's DELETE, and `forgotten` by `forgetSessions`. */
export interface SessionRecord {
  readonly id: string
  readonly state: "open" | "deleted" | "forgotten"
  /** The headers of the session's `initialize` request. */
  readonly headers: Readonly<Record<string, string>>
}

/** An HTTP request that has reached the server. */
export interface RequestRecord {
  /** The JSON-RPC method; or `"GET"`, `"DELETE"` or `"response"`. */
  readonly method: string
  readonly params: Params | undefined
  readonly sessionId: string | undefined
  readonly headers: Readonly<Record<string, string>>
  /** Whether the request started a tool. */
  readonly ran: boolean
}

/** What a fake's tool is given. */
export interface ToolInput {
  readonly args: Params
  /** Empty with `protocol: "modern"`. */
  readonly sessionId: string
  readonly headers: Readonly<Record<string, string>>
  /** A place for the tools' state. Each session has its own, or with `protocol: "modern"` each call. */
  readonly state: Map<string, unknown>
  /** Sends the client a progress notification for this call. */
  readonly progress: (progress: Progress) => Effect.Effect<void>
  /** Sends the client a request, such as `elicitation/create`. Fails with the JSON-RPC error, if the client answers with one. */
  readonly ask: (method: string, params?: Params) => Effect.Effect<unknown, unknown>
}

/**
 * A failure becomes a result with `isError`, and a cancelled call is interrupted. `R` is what the tool requires: it runs
 * with the services that `make` was given, and with a `Scope` that closes when the call ends.
 */
export type Tool<R = never> = (
  input: ToolInput
) => string | CallToolResult | Effect.Effect<string | CallToolResult, unknown, R>

/** What `tools/list` says of a tool, beside its name. */
export type ToolDefinition = Partial<
  Pick<McpTool, "title" | "description" | "inputSchema" | "outputSchema" | "annotations" | "execution" | "_meta">
>

export interface Options<R = never> {
  /** By name. One of these takes the place of the toolkit's tool of the same name. */
  readonly tools?: Readonly<Record<string, Tool<R>>> | undefined
  /** Served as `ToolkitServer` does it, with the handlers that `make` is provided. */
  readonly toolkit?: Toolkit.Any | undefined
  readonly resources?: ReadonlyArray<Resource<R>> | undefined
  readonly prompts?: ReadonlyArray<Prompt<R>> | undefined
  readonly instructions?: string | undefined
  /** As the host's option, for the toolkit's handlers, the resources and the prompts. */
  readonly conversations?: Conversations<R> | undefined
  /** As `ToolkitServer`'s option, for the toolkit's tools. Default: false. */
  readonly multiTurn?: boolean | undefined
  /** As `ToolkitServer`'s option, for every kind of tool. A tool whose `execution` allows or requires a task needs none. */
  readonly task?: TaskOption | undefined
  /** `"modern"` is revision 2026-07-28, which has no sessions. Default: `"legacy"`. */
  readonly protocol?: "legacy" | "modern" | undefined
  /** Requests for which this is false get 401. */
  readonly authorize?: ((request: { readonly headers: Readonly<Record<string, string>> }) => boolean) | undefined
}
