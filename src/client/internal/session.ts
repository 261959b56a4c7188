/** The methods of a `Session`, over any way of reaching a connection. */
import { Effect, Predicate, Result, type Stream } from "effect"
import type { Params } from "../../protocol/messages.ts"
import { RequestError, type SessionError } from "../../transport/Failures.ts"
import type { Session } from "../Session.ts"
import { Call, type Operation, outcomeOf, type Route } from "./call.ts"
import { readCallOptions } from "./callOptions.ts"
import type { Checked } from "./identity.ts"
import * as Operations from "./operations.ts"
import type { Pool } from "./shared.ts"
import { isTraced, traced } from "./tracing.ts"

export interface Binding {
  readonly who: Result.Result<Checked, RequestError>
  readonly route: Route
  /** Wraps each whole call. */
  readonly around?: <A>(call: Call<A>, run: Effect.Effect<A, SessionError>) => Effect.Effect<A, SessionError>
  readonly notifications: Stream.Stream<Session.Notification, SessionError>
}

/** A call that sends nothing is neither traced nor timed. */
export const UNSENT = ""

export const perform = <A>(
  pool: Pool,
  { who, route, around }: Omit<Binding, "notifications">,
  operation: Operation<A>,
  given?: unknown,
  takesSchema = false
): Effect.Effect<A, SessionError> =>
  Effect.withFiber(({ context }) => {
    if (Result.isFailure(who)) return Effect.fail(who.failure)
    const options = readCallOptions(pool.settings.name, given, who.success, takesSchema)
    if (Result.isFailure(options)) return Effect.fail(options.failure)
    const call = new Call(pool, route, operation, options.success, context)
    const run = around
      ? around(
          call,
          Effect.suspend(() => call.run())
        )
      : call.run()
    if (operation.method === UNSENT) return run
    const started = pool.timers.now()
    return Effect.onExit(isTraced(context) ? traced(run, call, pool.connector) : run, (exit) =>
      Effect.sync(() => pool.telemetry.called(operation.method, outcomeOf(exit), pool.timers.now() - started))
    )
  })

const info: Operation<Session.Info> = {
  method: UNSENT,
  safe: true,
  run: ({ lost, channel: { sessionId }, generation, handshake = {} }) => {
    const { revision, server, capabilities, instructions } = handshake
    return lost
      ? Effect.fail(lost)
      : Effect.succeed({ sessionId, generation, revision, server, capabilities, instructions })
  }
}

const isParams = (params: unknown): params is Params | undefined => params === undefined || Predicate.isObject(params)
const isName = (name: unknown): name is string => typeof name === "string" && name !== ""
const isMethod = (method: unknown): boolean =>
  isName(method) &&
  /^[\x21-\x7e]{1,256}$/.test(method) &&
  method !== "initialize" &&
  !method.startsWith("notifications/")

export const makeSession = (pool: Pool, binding: Binding): Session => {
  const run = <A>(operation: Operation<A>, options: unknown, takesSchema?: boolean): Effect.Effect<A, SessionError> =>
    perform(pool, binding, operation, options, takesSchema)
  const refuse = (problem: string): Effect.Effect<never, RequestError> =>
    Effect.fail(new RequestError({ reason: "arguments", message: `${pool.settings.name}: ${problem}.` }))

  return {
    callTool: ((name: string, args?: Params, options?: unknown) =>
      isName(name) && isParams(args)
        ? run(Operations.callTool(name, args), options, true)
        : refuse("callTool takes the tool's name, and then its arguments as an object")) as Session["callTool"],
    listTools: (options) => run(Operations.listTools, options),
    listResources: (options) => run(Operations.listResources, options),
    listResourceTemplates: (options) => run(Operations.listResourceTemplates, options),
    listPrompts: (options) => run(Operations.listPrompts, options),
    readResource: (uri, options) =>
      isName(uri)
        ? run(Operations.read("resources/read", "ReadResourceResult", { uri }), options)
        : refuse("readResource takes a URI as a string"),
    getPrompt: (name, args, options) =>
      isName(name) && isParams(args)
        ? run(Operations.read("prompts/get", "GetPromptResult", { name, arguments: args }, name), options)
        : refuse("getPrompt takes the prompt's name, and then its arguments as an object"),
    complete: (params, options) =>
      Predicate.isObject(params)
        ? run(Operations.read("completion/complete", "CompleteResult", params), options)
        : refuse("complete takes an object with ref and argument"),
    ping: (options) => run(Operations.ping, options),
    request: ((method: string, params?: Params, options?: unknown) =>
      isMethod(method) && isParams(params)
        ? run(Operations.request(method, params), options, true)
        : refuse(
            "request takes a method of up to 256 visible ASCII characters, not initialize or a notification, and then its params as an object"
          )) as Session["request"],
    notifications: binding.notifications,
    info: run(info, undefined)
  }
}
