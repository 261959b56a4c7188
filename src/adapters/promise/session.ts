/** A `Session` as async functions. */
import type { CallToolResult } from "@modelcontextprotocol/client"
import { Effect, Predicate, type Schema } from "effect"
import type { Identity } from "../../client/Identity.ts"
import type { Session as EffectSession } from "../../client/Session.ts"
import { runAbortable } from "../../core/internal/callback.ts"
import { RequestError } from "../../transport/Failures.ts"
import { type Transport as BridgeTransport, makeTransport } from "../internal/transport.ts"
import type { Runtime } from "./runtime.ts"

/** The calls of one MCP session. They reject with a `SessionError`, or with the reason of their `signal`. */
export interface Session {
  readonly callTool: {
    <A>(
      name: string,
      args: object | undefined,
      options: Session.CallOptions & { readonly schema: Schema.ConstraintDecoder<A> }
    ): Promise<EffectSession.StructuredResult<A>>
    (name: string, args?: object, options?: Session.CallOptions): Promise<CallToolResult>
  }
  /** Calls a tool as a task. `signal` and `timeout` are for the start alone; the other options hold for the task too. */
  readonly startTask: {
    <A>(
      name: string,
      args: object | undefined,
      options: Session.CallOptions & { readonly schema: Schema.ConstraintDecoder<A> }
    ): Promise<Session.Task<EffectSession.StructuredResult<A>>>
    (name: string, args?: object, options?: Session.CallOptions): Promise<Session.Task>
  }
  /** The task with this id, which another process may have started. It sends nothing until a method is called. */
  readonly task: {
    <A>(
      id: string,
      options: Omit<Session.CallOptions, "signal"> & { readonly schema: Schema.ConstraintDecoder<A> }
    ): Session.Task<EffectSession.StructuredResult<A>>
    (id: string, options?: Omit<Session.CallOptions, "signal">): Session.Task
  }
  readonly listTools: (options?: Session.CallOptions) => Result<"listTools">
  readonly listResources: (options?: Session.CallOptions) => Result<"listResources">
  readonly listResourceTemplates: (options?: Session.CallOptions) => Result<"listResourceTemplates">
  readonly readResource: (uri: string, options?: Session.CallOptions) => Result<"readResource">
  readonly listPrompts: (options?: Session.CallOptions) => Result<"listPrompts">
  readonly getPrompt: (
    name: string,
    args?: Readonly<Record<string, string>>,
    options?: Session.CallOptions
  ) => Result<"getPrompt">
  readonly complete: (
    params: Parameters<EffectSession["complete"]>[0],
    options?: Session.CallOptions
  ) => Result<"complete">
  readonly ping: (options?: Session.CallOptions) => Promise<void>
  readonly request: {
    <A>(
      method: string,
      params: object | undefined,
      options: Session.CallOptions & { readonly schema: Schema.ConstraintDecoder<A> }
    ): Promise<A>
    (method: string, params?: object, options?: Session.CallOptions): Promise<Session.Params>
  }
  /** Sends a notification, such as `notifications/roots/list_changed`. The server gives no answer. */
  readonly notify: (method: string, params?: object, options?: Session.CallOptions) => Promise<void>
  /** The changes of a resource. It holds the session while it is read. At `resync`, read the resource anew. */
  readonly subscribe: (uri: string) => AsyncIterable<Session.ResourceEvent>
  /** Holds the session while it is read. */
  readonly notifications: AsyncIterable<Session.Notification>
  readonly info: () => Promise<Session.Info>
  /**
   * Puts this session underneath a framework's MCP client: give it as the client's custom `fetch`, with any URL.
   *
   * The client's handshake is answered here, and its DELETE leaves the pooled session alone. A failure of the pool
   * reaches it as a JSON-RPC error with `data._tag`. Any number of clients may share it.
   */
  readonly fetch: (input: string | URL | Request, init?: RequestInit) => Promise<Response>
  /** `fetch`, as a transport for one `Client` of SDK 1.x or 2.x. Closing it leaves the pooled session alone. */
  readonly transport: () => Session.Transport
}

type Result<Method extends keyof EffectSession> = EffectSession[Method] extends (
  ...args: never
) => Effect.Effect<infer A, unknown>
  ? Promise<A>
  : never

type Handler<Name extends keyof EffectSession.Handlers> =
  NonNullable<EffectSession.Handlers[Name]> extends (input: EffectSession.HandlerInput<infer P>) => infer Answer
    ? (input: Session.HandlerInput<P>) => Session.Answer<Exclude<Answer, Effect.Effect<unknown, unknown>>>
    : never

export declare namespace Session {
  type Params = EffectSession.Params
  type Notification = EffectSession.Notification
  type ResourceEvent = EffectSession.ResourceEvent
  type Info = EffectSession.Info
  type Answer<A> = A | PromiseLike<A>
  type Transport = BridgeTransport

  interface CallOptions extends Omit<EffectSession.CallOptions, "handlers"> {
    /** Aborting cancels the call on the server. */
    readonly signal?: AbortSignal | undefined
    readonly handlers?: Handlers | undefined
  }

  /** A tool call that runs on the server by itself. One that was cancelled, died or is not known gives `OutcomeUnknown`. */
  interface Task<A = CallToolResult> {
    readonly id: string
    readonly status: () => Promise<Effect.Success<EffectSession.Task["status"]>>
    /** Waits for its end, and puts its questions to the handlers. Aborting stops the wait, and not the task. */
    readonly result: (options?: { readonly signal?: AbortSignal | undefined }) => Promise<A>
    /** It does nothing to a task that has ended. */
    readonly cancel: () => Promise<void>
  }

  interface HandlerInput<P> {
    readonly params: P
    readonly identity: Identity
    readonly session: Session
    /** Aborts when the answer is no longer wanted. */
    readonly signal: AbortSignal
  }

  interface Handlers {
    readonly elicitation?: Handler<"elicitation"> | undefined
    readonly sampling?: Handler<"sampling"> | undefined
    readonly roots?: Handler<"roots"> | undefined
  }
}

/** @internal */
export type Runner = Pick<Runtime, "run" | "fork" | "iterate">

/** Lifts a callback into one that gives an effect. What is no function is left for the pool to refuse. @internal */
export const lift = (
  callback: unknown,
  adapt: (input: never, signal: AbortSignal) => unknown = (input) => input
): unknown =>
  Predicate.isFunction(callback) ? (input: never) => runAbortable((signal) => callback(adapt(input, signal))) : callback

/** For callbacks that are given a session. @internal */
export const liftWithSession = (callback: unknown, runner: Runner): unknown =>
  lift(callback, (input: { readonly session: EffectSession }, signal) => ({
    ...input,
    session: toPromiseSession(input.session, runner),
    signal
  }))

/** @internal */
export const liftHandlers = (handlers: unknown, runner: Runner): unknown =>
  Predicate.isObject(handlers)
    ? Object.fromEntries(Object.entries(handlers).map(([name, handler]) => [name, liftWithSession(handler, runner)]))
    : handlers

const ONLY_SIGNAL = Effect.suspend(() => {
  const message = "A task's result takes only the option signal. Give any other to session.task(id, options)."
  return Effect.fail(new RequestError({ reason: "arguments", message }))
})

/** Loaded on first use, since it brings the relay and a part of the host. */
let fetchModule: Promise<typeof import("../internal/fetch.ts")> | undefined

/** @internal */
export const toPromiseSession = (session: EffectSession, runner: Runner): Session => {
  const liftOptions = ({ handlers, onProgress, ...rest }: Session.CallOptions): EffectSession.CallOptions =>
    ({ ...rest, handlers: liftHandlers(handlers, runner), onProgress: lift(onProgress) }) as EffectSession.CallOptions
  const call = <A>(
    given: Session.CallOptions | undefined,
    method: (options: EffectSession.CallOptions | undefined) => Effect.Effect<A, unknown>
  ): Promise<A> => {
    if (!Predicate.isObject(given)) return runner.run(method(given as undefined))
    const { signal, ...rest } = given as Session.CallOptions
    return runner.run(method(liftOptions(rest)), signal)
  }
  const toPromiseTask = ({ id, status, result, cancel }: EffectSession.Task): Session.Task => ({
    id,
    status: () => runner.run(status),
    result: ({ signal, ...others } = {}) => runner.run(Object.keys(others).length > 0 ? ONLY_SIGNAL : result, signal),
    cancel: () => runner.run(cancel)
  })
  return {
    startTask: ((name: string, args?: object, options?: Session.CallOptions) =>
      call(options, (own) => session.startTask(name, args, own)).then(toPromiseTask)) as Session["startTask"],
    task: ((id: string, options?: Session.CallOptions) =>
      toPromiseTask(
        session.task(id, Predicate.isObject(options) ? liftOptions(options) : (options as undefined))
      )) as Session["task"],
    callTool: ((name: string, args?: object, options?: Session.CallOptions) =>
      call(options, (own) => session.callTool(name, args, own))) as Session["callTool"],
    listTools: (options) => call(options, session.listTools),
    listResources: (options) => call(options, session.listResources),
    listResourceTemplates: (options) => call(options, session.listResourceTemplates),
    readResource: (uri, options) => call(options, (own) => session.readResource(uri, own)),
    listPrompts: (options) => call(options, session.listPrompts),
    getPrompt: (name, args, options) => call(options, (own) => session.getPrompt(name, args, own)),
    complete: (params, options) => call(options, (own) => session.complete(params, own)),
    ping: (options) => call(options, session.ping),
    request: ((method: string, params?: object, options?: Session.CallOptions) =>
      call(options, (own) => session.request(method, params, own))) as Session["request"],
    notify: (method, params, options) => call(options, (own) => session.notify(method, params, own)),
    subscribe: (uri) => runner.iterate(session.subscribe(uri)),
    notifications: { [Symbol.asyncIterator]: () => runner.iterate(session.notifications)[Symbol.asyncIterator]() },
    info: () => runner.run(session.info),
    fetch: async (input, init) => {
      fetchModule ??= import("../internal/fetch.ts")
      return (await fetchModule).makeFetch(session, runner.fork)(input, init)
    },
    transport: () => makeTransport(session, runner.fork)
  }
}
