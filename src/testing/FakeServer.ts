import type { CallToolResult, Progress } from "@modelcontextprotocol/client"
import { type Duration, Effect, Predicate, type Scope } from "effect"
import type { InvalidConfig } from "../core/Errors.ts"
import * as Opt from "../core/internal/options.ts"
import { Supervisor } from "../core/internal/supervisor.ts"
import type { Endpoint } from "../transport/Endpoint.ts"
import { connectHttp, makeEndpoint } from "../transport/internal/connectors.ts"
import { Fake } from "./internal/fake.ts"

type Params = { readonly [name: string]: unknown }

/**
 * A Streamable HTTP server in memory. It uses no socket and no real timer, so `TestClock` is exact, while the pool
 * runs the same transport code as against a real server.
 */
export interface FakeServer {
  readonly endpoint: Endpoint
  /** As a restart does: from now on, requests in the old sessions get 404. */
  readonly forgetSessions: Effect.Effect<void>
  /** Queues a fault for one request. */
  readonly failNext: (fault: Fault) => Effect.Effect<void>
  /** Cuts every connection and refuses new ones. Sessions are kept. */
  readonly down: Effect.Effect<void>
  readonly up: Effect.Effect<void>
  /** Sends a notification to every session that listens. */
  readonly notify: (notification: { readonly method: string; readonly params?: Params }) => Effect.Effect<void>
  /** Every session that it has had, oldest first. */
  readonly sessions: Effect.Effect<ReadonlyArray<SessionRecord>>
  /** Every request that has reached it, oldest first. */
  readonly requests: Effect.Effect<ReadonlyArray<RequestRecord>>
}

export type Fault = {
  /** The JSON-RPC method, or `"GET"` or `"DELETE"`. Default: the next request that is not `initialize`. */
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

export interface SessionRecord {
  readonly id: string
  readonly state: "open" | "deleted" | "forgotten"
  /** Those of its `initialize`. */
  readonly headers: Readonly<Record<string, string>>
}

export interface RequestRecord {
  /** The JSON-RPC method; or `"GET"`, `"DELETE"` or `"response"`. */
  readonly method: string
  readonly params: Params | undefined
  readonly sessionId: string | undefined
  readonly headers: Readonly<Record<string, string>>
  /** Whether a tool was started for it. */
  readonly ran: boolean
}

export interface ToolInput {
  readonly args: Params
  readonly sessionId: string
  readonly headers: Readonly<Record<string, string>>
  /** Lasts as long as the session. */
  readonly state: Map<string, unknown>
  readonly progress: (progress: Progress) => Effect.Effect<void>
  /** Sends the client a request, such as `elicitation/create`. Fails with the JSON-RPC error, if it gives one. */
  readonly ask: (method: string, params?: Params) => Effect.Effect<unknown, unknown>
}

/** A failure becomes a result with `isError`. A cancelled call is interrupted. */
export type Tool = (input: ToolInput) => string | CallToolResult | Effect.Effect<string | CallToolResult, unknown>

export interface Options {
  readonly tools?: Readonly<Record<string, Tool>> | undefined
  /** Requests for which this is false get 401. */
  readonly authorize?: ((request: { readonly headers: Readonly<Record<string, string>> }) => boolean) | undefined
}

const fields = {
  tools: Opt.withDefault(
    Opt.field<Readonly<Record<string, Tool>>>(
      "an object of functions",
      (input) => Predicate.isObject(input) && Object.values(input).every(Predicate.isFunction)
    ),
    {}
  ),
  authorize: Opt.optional(Opt.callback<Options["authorize"]>())
}

const FAULTS: ReadonlyArray<unknown> = ["status", "cut", "hang", "delay"]
let fakes = 0

/** Makes a server that stops when the scope closes. */
export const make = Effect.fnUntraced(function* (
  options?: Options
): Effect.fn.Return<FakeServer, InvalidConfig, Scope.Scope> {
  const fake = new Fake(yield* Opt.read("FakeServer", fields, options), yield* Supervisor.make("FakeServer"))
  return {
    endpoint: makeEndpoint("http", connectHttp("http", `http://fake-${++fakes}.invalid/mcp`, undefined, fake.wire)),
    forgetSessions: Effect.sync(() => fake.forget()),
    failNext: (fault) =>
      FAULTS.includes(fault?.type)
        ? Effect.sync(() => void fake.faults.push(fault))
        : Effect.die(Opt.invalid("FakeServer.failNext", "type", `one of ${FAULTS.join(", ")}`)),
    down: Effect.sync(() => fake.setUp(false)),
    up: Effect.sync(() => fake.setUp(true)),
    notify: (notification) => Effect.sync(() => fake.notify(notification)),
    sessions: Effect.sync(() => [...fake.sessions.values()].map(({ id, state, headers }) => ({ id, state, headers }))),
    requests: Effect.sync(() => fake.requests.map((request) => ({ ...request })))
  }
})
