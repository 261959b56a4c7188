import { Effect, Predicate, type Scope } from "effect"
import type { Session } from "../client/Session.ts"
import type { InvalidConfig } from "../core/Errors.ts"
import * as Opt from "../core/internal/options.ts"
import { Supervisor } from "../core/internal/supervisor.ts"
import { type Endpoint, makeEndpoint } from "../transport/Endpoint.ts"
import { httpConnector } from "../transport/internal/connectors.ts"
import { Fake } from "./internal/fake.ts"
import type { Fault, Options, RequestRecord, SessionRecord, Tool } from "./types.ts"

export type * from "./types.ts"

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
  readonly notify: (notification: { readonly method: string; readonly params?: Session.Params }) => Effect.Effect<void>
  /** Every session that the server has opened, oldest first. */
  readonly sessions: Effect.Effect<ReadonlyArray<SessionRecord>>
  /** Every request that has reached the server, oldest first. */
  readonly requests: Effect.Effect<ReadonlyArray<RequestRecord>>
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
    endpoint: makeEndpoint(
      "http",
      httpConnector("http", `http://fake-${++fakeCount}.invalid/mcp`, undefined, fake.wire)
    ),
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
