/** Ways to call a `Session` and to name its types. This file is only type-checked. */
import type { CallToolResult, Tool } from "@modelcontextprotocol/client"
import { Effect, Schema } from "effect"
import type { Session, SessionError } from "mcp-sessions"
import type { Session as PromiseSession } from "mcp-sessions/promise"
import { same } from "./same.ts"

declare const session: Session
declare const options: Session.CallOptions
declare const maybe: Session.CallOptions | undefined
declare const handlers: Session.Handlers
declare const untyped: any

const needsNothing = <A, R>(_: Effect.Effect<A, SessionError, R>, proof: [R] extends [never] ? true : false) => proof

// A value of the type `CallOptions` adds no requirement.
needsNothing(session.callTool("a"), true)
needsNothing(session.callTool("a", {}, options), true)
needsNothing(session.callTool("a", undefined, maybe), true)
needsNothing(session.callTool("a", {}, { ...options, schema: Schema.String }), true)
needsNothing(session.request("a", {}, { ...maybe, timeout: "1 second" }), true)
needsNothing(session.listTools(), true)
needsNothing(session.listTools(undefined), true)
needsNothing(session.listTools({}), true)
needsNothing(session.listTools(options), true)
needsNothing(session.listTools(untyped), true)
needsNothing(session.readResource("a", { handlers, onProgress: options.onProgress }), true)
needsNothing(session.getPrompt("a", { b: "c" }, { handlers: untyped, onProgress: untyped }), true)

// `onProgress` may give any value.
needsNothing(session.ping({ onProgress: console.log }), true)
needsNothing(session.ping({ onProgress: ({ progress }) => [0].push(progress) }), true)
needsNothing(session.ping({ onProgress: async ({ message }) => message }), true)
needsNothing(session.ping({ onProgress: () => untyped }), true)
needsNothing(session.ping({ onProgress: (): unknown => 1 }), true)
needsNothing(session.ping({ onProgress: () => Effect.fail("no") }), true)
needsNothing(session.ping({ onProgress: ({ total }) => (total ? Effect.log(total) : null) }), true)

// A handler's input and its literals are typed by the context.
needsNothing(session.ping({ handlers: { elicitation: () => ({ action: "decline" }) } }), true)
needsNothing(session.ping({ handlers: { elicitation: () => Effect.succeed({ action: "decline" }) } }), true)
needsNothing(
  session.ping({
    handlers: {
      elicitation: ({ params }) => ({ action: "accept", content: { message: params.message } }),
      roots: ({ session }) => Effect.as(session.ping(), { roots: [] })
    }
  }),
  true
)

export const structured: Effect.Effect<Session.StructuredResult<string>, SessionError> = session.callTool<string>(
  "a",
  {},
  { schema: Schema.String, onProgress: ({ progress }) => progress, handlers }
)
export const decoded: Effect.Effect<string, SessionError> = session.request<string>("a", {}, { schema: Schema.String })

export const generic = <O extends Session.CallOptions>(own: O): Effect.Effect<unknown, SessionError> =>
  Effect.andThen(session.ping(own), session.callTool("a", {}, { ...own, idempotent: true }))
export const genericProgress = <A>(onProgress: () => A): Effect.Effect<void, SessionError> =>
  session.ping({ onProgress })
export const inferred = <O extends Session.CallOptions>(own: O) => session.ping(own)
export const inferredCallbacks = <F extends () => void, H extends Session.Handlers>(onProgress: F, handlers: H) =>
  session.ping({ onProgress, handlers })
export const genericSchema = <A>(schema: Schema.ConstraintDecoder<A>): Effect.Effect<A, SessionError> =>
  session.request("a", {}, { ...options, schema })

export const asValue: (options?: Session.CallOptions) => Effect.Effect<Array<Tool>, SessionError> = session.listTools
export const pointFree: Effect.Effect<void, SessionError> = Effect.flatMap(Effect.succeed(options), session.ping)
export const byName = (method: "listTools" | "listPrompts" | "ping"): Effect.Effect<unknown, SessionError> =>
  session[method](options)
export const applied = (...args: Parameters<Session["readResource"]>): ReturnType<Session["readResource"]> =>
  session.readResource(...args)

export interface OwnOptions extends Session.CallOptions {
  readonly label?: string
}
needsNothing(session.ping({} as OwnOptions), true)

same<ReturnType<Session["listTools"]>, Effect.Effect<Array<Tool>, SessionError>>(true)
same<ReturnType<Session["callTool"]>, Effect.Effect<CallToolResult, SessionError>>(true)
same<Parameters<Session["listTools"]>[0], Session.CallOptions | undefined>(true)
same<Parameters<Session["callTool"]>[2], Session.CallOptions | undefined>(true)
same<Session.CallOptions["handlers"], Session.Handlers | undefined>(true)
same<ReturnType<PromiseSession["listTools"]>, Promise<Array<Tool>>>(true)
