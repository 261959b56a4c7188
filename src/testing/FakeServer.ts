import type { CallToolResult, Progress } from "@modelcontextprotocol/client"
import { type Duration, Effect, Predicate, type Scope } from "effect"
import type { Session } from "../client/Session.ts"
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
  /** Loses every session, as a restart of the server does. Requests in those sessions then get 404. */
  readonly forgetSessions: Effect.Effect<void>
  /** Queues a fault for one request. */
  readonly failNext: (fault: Fault) => Effect.Effect<void>
  /** Cuts every connection and refuses new ones. Sessions are kept. */
  readonly down: Effect.Effect<void>
  /** Accepts connections again, after `down`. */
  readonly up: Effect.Effect<void>
  /** Sends a notification to every session that has a GET stream open. */
  readonly notify: (notification: { readonly method: string; readonly params?: Params }) => Effect.Effect<void>
  /** Every session that the server has opened, oldest first. */
  readonly sessions: Effect.Effect<ReadonlyArray<SessionRecord>>
  /** Every request that has reached the server, oldest first. */
  readonly requests: Effect.Effect<ReadonlyArray<RequestRecord>>
}

/** What goes wrong with one request. */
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
  readonly sessionId: string
  readonly headers: Readonly<Record<string, string>>
  /** A place for the tools' state. Each session has its own. */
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

export interface Options<R = never> {
  readonly tools?: Readonly<Record<string, Tool<R>>> | undefined
  /** Requests for which this is false get 401. */
  readonly authorize?: ((request: { readonly headers: Readonly<Record<string, string>> }) => boolean) | undefined
}

/** What the tools among the options `O` require. Like a handler, a tool is given a `Scope` of its own. */
type Requirements<O> = O extends { readonly tools?: infer Tools }
  ? Session.Requirements<{ readonly handlers: Tools }>
  : never

/**
 * Infers `O` from the argument, in a branch that is never taken, and checks the argument as `Options`. So the compiler
 * sees what each tool requires, and still names a misspelt option.
 */
type OptionsParameter<O> =
  Options | (O extends never ? O : O extends infer Given ? (unknown extends Given ? never : Options<unknown>) : never)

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

const FAULT_TYPES: ReadonlyArray<unknown> = ["status", "cut", "hang", "delay"]
/** Gives each fake a URL of its own. */
let fakeCount = 0

/**
 * Makes a server that stops when the scope closes.
 *
 * ```ts
 * import { Effect } from "effect"
 * import { SessionPool } from "mcp-sessions"
 * import { FakeServer } from "mcp-sessions/testing"
 *
 * export const survivesRestart = Effect.gen(function* () {
 *   const fake = yield* FakeServer.make({ tools: { greet: ({ args }) => `Hello, ${args.name}` } })
 *   const pool = yield* SessionPool.make({ endpoint: fake.endpoint })
 *   yield* pool.session().ping()
 *   yield* fake.forgetSessions
 *   return yield* pool.session().callTool("greet", { name: "world" })
 * }).pipe(Effect.scoped)
 * ```
 */
export const make = Effect.fnUntraced(function* <O = Options>(
  options?: OptionsParameter<O>
): Effect.fn.Return<FakeServer, InvalidConfig, Scope.Scope | Requirements<O>> {
  const fake = new Fake(yield* Opt.read("FakeServer", fields, options), yield* Supervisor.make("FakeServer"))
  return {
    endpoint: makeEndpoint("http", connectHttp("http", `http://fake-${++fakeCount}.invalid/mcp`, undefined, fake.wire)),
    forgetSessions: Effect.sync(() => fake.forgetSessions()),
    failNext: (fault) =>
      FAULT_TYPES.includes(fault?.type)
        ? Effect.sync(() => void fake.faults.push(fault))
        : Effect.die(Opt.invalid("FakeServer.failNext", "type", `one of ${FAULT_TYPES.join(", ")}`)),
    down: Effect.sync(() => fake.setReachable(false)),
    up: Effect.sync(() => fake.setReachable(true)),
    notify: (notification) => Effect.sync(() => fake.notify(notification)),
    sessions: Effect.sync(() => [...fake.sessions.values()].map(({ id, state, headers }) => ({ id, state, headers }))),
    requests: Effect.sync(() => fake.requests.map((request) => ({ ...request })))
  }
})
