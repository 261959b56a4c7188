import { Effect, Predicate, Scope } from "effect"
import * as Toolkit from "effect/ai/Toolkit"
import type { Session } from "../client/Session.ts"
import type { InvalidConfig } from "../core/Errors.ts"
import * as Opt from "../core/internal/options.ts"
import { Supervisor } from "../core/internal/supervisor.ts"
import type { Conversations } from "../server/Conversations.ts"
import { readTaskOptions } from "../server/internal/tasks/options.ts"
import { catalogFields, readCatalog } from "../server/internal/toolkit/readCatalog.ts"
import type * as ToolkitServer from "../server/ToolkitServer.ts"
import { type Endpoint, makeEndpoint } from "../transport/Endpoint.ts"
import { httpConnector } from "../transport/internal/connectors.ts"
import { definitions, FakeBackend } from "./internal/backend.ts"
import { Fake } from "./internal/fake.ts"
import { LegacyEra } from "./internal/legacy.ts"
import { ModernEra } from "./internal/modern.ts"
import { FakeTasks } from "./internal/tasks.ts"
import type { Fault, Options, RequestRecord, SessionRecord, Tool, ToolDefinition } from "./types.ts"

export type * from "./types.ts"

/**
 * A Streamable HTTP server in memory. It uses no socket and no real timer, so `TestClock` is exact, while the pool
 * runs the same transport code as against a real server.
 */
export interface FakeServer {
  readonly endpoint: Endpoint
  /** Loses every session, conversation and task, as a restart of the server does. Requests in those sessions then get 404. */
  readonly forgetSessions: Effect.Effect<void>
  /** Queues a fault for one request. */
  readonly failNext: (fault: Fault) => Effect.Effect<void>
  /** Cuts every connection and refuses new ones. Sessions are kept. */
  readonly down: Effect.Effect<void>
  /** Accepts connections again, after `down`. */
  readonly up: Effect.Effect<void>
  /** Sends a notification to every session that has a GET stream open, or every subscription that asked for it. */
  readonly notify: (notification: { readonly method: string; readonly params?: Session.Params }) => Effect.Effect<void>
  /** Adds a tool, or replaces the one of that name, and announces that the list has changed. */
  readonly setTool: (name: string, tool: Tool) => Effect.Effect<void>
  /** Removes a tool, and announces that the list has changed. */
  readonly removeTool: (name: string) => Effect.Effect<void>
  /**
   * Gives the oldest request of this method that is unanswered and has not been given before, or else waits for the next.
   * Once it has, moving `TestClock` runs that request's time out. Default: any call. A request that has been answered
   * is not given, and a notification is answered at once: fork this first, or read `requests`.
   */
  readonly nextRequest: (method?: string) => Effect.Effect<RequestRecord>
  /** Every session that the server has opened, oldest first. */
  readonly sessions: Effect.Effect<ReadonlyArray<SessionRecord>>
  /** Every request that has reached the server, oldest first. */
  readonly requests: Effect.Effect<ReadonlyArray<RequestRecord>>
}

/** The type of an option among `O`, where it is given. */
type Given<O, Name extends string> = O extends { readonly [_ in Name]?: infer A } ? NonNullable<A> : never

type ItemOf<List> = List extends ReadonlyArray<infer Item> ? Item : never

type ToolsOf<T> = T extends Toolkit.Toolkit<infer Tools> ? Tools : never

/** What the options `O` require. Like a handler, a tool is given a `Scope` of its own. */
type RequiredBy<O> = 0 extends 1 & O
  ? never
  :
      | Session.Requirements<{ readonly handlers: Given<O, "tools"> | Given<O, "conversations"> }>
      | ToolkitServer.Requirements<
          [ToolsOf<Given<O, "toolkit">>] extends [never] ? Record<never, never> : ToolsOf<Given<O, "toolkit">>,
          ItemOf<Given<O, "resources"> | Given<O, "prompts">>
        >

/**
 * This distributes over `O`, so for a caller's own type parameter the compiler works it out from the constraint. It
 * discards an outcome of `never` there, which is why `Scope` is repeated here.
 */
type Requirements<O> = O extends unknown ? Scope.Scope | RequiredBy<O> : never

/**
 * Infers `O` from the argument, in a branch that is never taken, and checks the argument as `Options`. So the compiler
 * sees what each tool requires, and still names a misspelt option.
 */
type OptionsParameter<O> =
  Options | (O extends never ? O : O extends infer Given ? (unknown extends Given ? never : Options<unknown>) : never)

const SUBJECT = "FakeServer"

const fields = {
  tools: Opt.withDefault(
    Opt.field<Readonly<Record<string, Tool>>>(
      "an object of functions",
      (input) => Predicate.isObject(input) && Object.values(input).every(Predicate.isFunction)
    ),
    {}
  ),
  authorize: Opt.optional(Opt.callback<Options["authorize"]>()),
  toolkit: Opt.withDefault(catalogFields.toolkit, Toolkit.empty),
  resources: catalogFields.resources,
  prompts: catalogFields.prompts,
  instructions: catalogFields.instructions,
  multiTurn: catalogFields.multiTurn,
  task: catalogFields.task,
  conversations: Opt.optional(Opt.field<unknown>("an object", Predicate.isObject)),
  protocol: Opt.withDefault(Opt.oneOf("legacy", "modern"), "legacy")
}

const callbackFields = {
  create: Opt.optional(Opt.callback<Conversations["create"]>()),
  open: Opt.optional(Opt.callback<Conversations["open"]>()),
  delete: Opt.optional(Opt.callback<Conversations["delete"]>())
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
  const { tools, authorize, protocol, conversations, task, ...offered } = yield* Opt.read(SUBJECT, fields, options)
  const callbacks = yield* Opt.read(SUBJECT, callbackFields, conversations, "conversations.")
  const catalog = yield* readCatalog(SUBJECT, { ...offered, name: "fake", version: "1.0.0", task: undefined })
  // Its names are not checked, since `setTool` may add the tool later.
  const taskOptions = yield* Effect.fromResult(readTaskOptions(SUBJECT, task, undefined))
  // This scope closes after the supervisor has ended every handler.
  const last = yield* Scope.fork(yield* Effect.scope)
  const supervisor = yield* Supervisor.make(SUBJECT)
  const tasks = yield* FakeTasks.make(taskOptions, supervisor)
  const backend = new FakeBackend(catalog, protocol === "modern", callbacks, tasks, supervisor)
  yield* Scope.addFinalizer(last, backend.closeConversations)
  const setTool = (name: string, tool: Tool | undefined): Effect.Effect<void, InvalidConfig> =>
    Effect.try({
      try: () => backend.setTool(name, tool),
      catch: (error) => Opt.invalid(SUBJECT, `tools.${name}.inputSchema`, `a JSON Schema (${String(error)})`)
    })
  for (const [name, tool] of Object.entries(tools)) yield* setTool(name, tool)
  const era = protocol === "modern" ? new ModernEra(backend, supervisor) : new LegacyEra(backend, supervisor)
  const fake = new Fake(era, authorize, supervisor)

  const changeTools = (name: string, tool: Tool | undefined): Effect.Effect<void> =>
    Effect.map(Effect.orDie(setTool(name, tool)), () => era.notify({ method: "notifications/tools/list_changed" }))

  const url = `http://fake-${++fakeCount}.invalid/mcp`
  return {
    endpoint: makeEndpoint(
      "http",
      httpConnector("http", url, protocol === "modern" ? { protocol } : undefined, fake.wire)
    ),
    forgetSessions: Effect.sync(() => {
      era.forget()
      tasks.forget()
      backend.endConversations()
    }),
    failNext: (fault) =>
      FAULT_TYPES.includes(fault?.type)
        ? Effect.sync(() => void fake.faults.push(fault))
        : Effect.die(Opt.invalid("FakeServer.failNext", "type", `one of ${FAULT_TYPES.join(", ")}`)),
    down: Effect.sync(() => fake.setReachable(false)),
    up: Effect.sync(() => fake.setReachable(true)),
    notify: (notification) => Effect.sync(() => era.notify(notification)),
    sessions: Effect.sync(() => era.records()),
    setTool: (name, tool) =>
      Predicate.isFunction(tool)
        ? changeTools(name, tool)
        : Effect.die(Opt.invalid("FakeServer.setTool", "tool", "a function")),
    removeTool: (name) => changeTools(name, undefined),
    nextRequest: (method) => fake.arrivals.next(method),
    requests: Effect.sync(() => fake.requests.map((request) => ({ ...request })))
  }
})

/**
 * A tool with a description, schemas or annotations. Arguments that do not fit its `inputSchema` are refused.
 *
 * ```ts
 * import { FakeServer } from "mcp-sessions/testing"
 *
 * export const greet = FakeServer.tool({
 *   inputSchema: { type: "object", properties: { name: { type: "string" } }, required: ["name"] },
 *   annotations: { readOnlyHint: true },
 *   run: ({ args }) => `Hello, ${args.name}`
 * })
 * ```
 */
export const tool = <R = never>({ run, ...definition }: ToolDefinition & { readonly run: Tool<R> }): Tool<R> => {
  // `make` refuses a `run` that is no function, by the tool's place among its options.
  if (!Predicate.isFunction(run)) return run
  const described: Tool<R> = (input) => run(input)
  definitions.set(described, definition)
  return described
}
