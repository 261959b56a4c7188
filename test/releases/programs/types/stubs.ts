/** Ways for a user to implement `Session`. This file is only type-checked. */
import { Effect, Stream } from "effect"
import type { Session, SessionError } from "mcp-sessions"
import { toolkit } from "mcp-sessions/ai"

declare const real: Session
declare const helper: (options?: Session.CallOptions) => Effect.Effect<never, SessionError>

const unused = () => Effect.die("unused")

/** A later release may add members, and still takes a stub that lacks them. */
type Released = Omit<Session, "notify" | "subscribe" | "startTask" | "task">

export const withoutParameters: Released = {
  callTool: unused,
  listTools: () => Effect.succeed([]),
  listResources: () => Effect.succeed([]),
  listResourceTemplates: () => Effect.succeed([]),
  readResource: () => Effect.succeed({ contents: [] }),
  listPrompts: () => Effect.succeed([]),
  getPrompt: () => Effect.succeed({ messages: [] }),
  complete: () => Effect.succeed({ completion: { values: [] } }),
  ping: () => Effect.void,
  request: unused,
  notifications: Stream.empty,
  info: unused()
}

export const typedByContext: Session = {
  ...real,
  readResource: (uri) => Effect.succeed({ contents: [{ uri, text: uri.toUpperCase() }] }),
  getPrompt: (name, args) => Effect.succeed({ description: args?.[name], messages: [] }),
  complete: ({ argument }) => Effect.succeed({ completion: { values: [argument.value] } }),
  ping: (options) => Effect.sync(() => void options?.onProgress?.({ progress: options.idempotent ? 1 : 0 })),
  listTools: (options) => {
    const handlers: Session.Handlers | undefined = options?.handlers
    return helper({ handlers })
  },
  listPrompts: ({ timeout, ...rest } = {}) => helper({ ...rest, timeout })
}

export const annotated: Session = {
  ...real,
  callTool: (_name: string, _args?: object, options?: Session.CallOptions) => helper(options),
  request: (_method: string, _params?: object, options: Session.CallOptions = {}) => helper(options),
  listTools: (options?: Session.CallOptions) => real.listTools(options),
  readResource: (uri: string, options: Session.CallOptions = {}) => real.readResource(uri, options),
  ping: helper
}

export const passingOn: Session = {
  ...real,
  listTools: (options) => Effect.map(real.listTools(options), (tools) => tools.slice(1)),
  listResources: (options) => real.listResources({ ...options, timeout: "1 second" }),
  listResourceTemplates: (options) => real.listResourceTemplates({ idempotent: true, ...options }),
  listPrompts: (options) => helper(options),
  readResource: (...args) => real.readResource(...args),
  getPrompt: (_name, _args, options) => helper({ ...options, meta: { ...options?.meta, traced: true } }),
  complete: (params, options) => Effect.promise(() => Effect.runPromise(real.complete(params, options))),
  ping: Effect.fn("ping")(function* (options) {
    yield* real.callTool("wake", {}, options)
    yield* real.ping({ ...options, handlers: { ...options?.handlers, roots: () => ({ roots: [] }) } })
  })
}

export class Logged implements Released {
  readonly callTool = real.callTool
  readonly request: Session["request"] = real.request
  readonly notifications = real.notifications
  readonly info = real.info
  readonly listResources: Session["listResources"] = (options) => real.listResources(options)
  readonly listResourceTemplates = (options?: Session.CallOptions) => real.listResourceTemplates(options)
  readonly listPrompts = helper

  listTools(options?: Session.CallOptions): ReturnType<Session["listTools"]> {
    return Effect.tap(real.listTools(options), Effect.log)
  }
  readResource(uri: string, options?: Session.CallOptions) {
    return real.readResource(uri, { ...options, timeout: 1000 })
  }
  getPrompt(...args: Parameters<Session["getPrompt"]>) {
    return real.getPrompt(...args)
  }
  complete(params: Parameters<Session["complete"]>[0]) {
    return real.complete(params)
  }
  ping(): Effect.Effect<void> {
    return Effect.void
  }
}

export interface Narrowed extends Session {
  readonly ping: (options?: Session.CallOptions) => Effect.Effect<void>
}

export const asToolkit = toolkit(withoutParameters)

export const extended = (session: Session) => ({ ...session, label: "a" })
