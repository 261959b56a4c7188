/** What a call's callbacks require is in the call's type. `types.test.ts` type-checks this file. */
import { Effect, Schema, type Scope } from "effect"
import type {
  CallToolResult,
  ElicitRequestParams,
  ElicitResult,
  Progress,
  Session,
  SessionError,
  Tool
} from "mcp-sessions"
import { Audit, Files, needs, Screen } from "./services.ts"

declare const session: Session
declare const options: Session.CallOptions

const onProgress = ({ progress }: Progress) => Screen.use((screen) => screen.show(`${progress}`))
const elicitation = ({ params }: Session.HandlerInput<ElicitRequestParams>) =>
  Audit.useSync((audit): ElicitResult => ({ action: audit.allows(params.message) ? "accept" : "decline" }))
const both = { onProgress, handlers: { elicitation } }
const schema = Schema.Struct({ total: Schema.Finite })
const completion = { ref: { type: "ref/prompt", name: "a" }, argument: { name: "b", value: "c" } } as const

// Every method.
needs<Screen | Audit>()(session.callTool("a", {}, both), true)
needs<Screen | Audit>()(session.callTool("a", {}, { ...both, schema }), true)
needs<Screen | Audit>()(session.startTask("a", {}, both), true)
needs<Screen | Audit>()(session.task("a", both).result, true)
needs<Screen | Audit>()(session.task("a", { ...both, schema }).result, true)
needs<never>()(session.task("a", both).cancel, true)
const awaited = Effect.flatMap(session.startTask("a"), ({ result }) => result)
needs<never>()(awaited, true)
needs<Screen | Audit>()(session.listTools(both), true)
needs<Screen | Audit>()(session.listResources(both), true)
needs<Screen | Audit>()(session.listResourceTemplates(both), true)
needs<Screen | Audit>()(session.readResource("a", both), true)
needs<Screen | Audit>()(session.listPrompts(both), true)
needs<Screen | Audit>()(session.getPrompt("a", undefined, both), true)
needs<Screen | Audit>()(session.complete(completion, both), true)
needs<Screen | Audit>()(session.ping(both), true)
needs<Screen | Audit>()(session.request("a", {}, both), true)
needs<Screen | Audit>()(session.request("a", {}, { ...both, schema }), true)

// Callbacks that are written in place, each with a service of its own.
export const inPlace = session.callTool("a", undefined, {
  schema,
  timeout: "1 second",
  onProgress: ({ message }) => (message ? Screen.use((screen) => screen.show(message)) : undefined),
  handlers: {
    elicitation: ({ params }) =>
      Audit.useSync(({ allows }) => ({ action: allows(params.message) ? "accept" : "cancel" })),
    roots: () => Files.useSync(({ uri }) => ({ roots: [{ uri }] }))
  }
})
needs<Screen | Audit | Files>()(inPlace, true)
export const total: Effect.Effect<number, SessionError, Screen | Audit | Files> = Effect.map(
  inPlace,
  ({ structuredContent }) => structuredContent.total
)

export const generators = session.listTools({
  handlers: {
    elicitation: Effect.fn(function* ({ params }) {
      return { action: (yield* Audit).allows(params.message) ? ("accept" as const) : ("decline" as const) }
    })
  }
})
needs<Audit>()(generators, true)

// Options that are spread, optional, or typed by a name.
declare const maybe: typeof both | undefined
declare const optional: Partial<typeof both>
declare const named: Session.Handlers<Files>
needs<Screen>()(session.ping({ ...options, onProgress }), true)
needs<Screen | Audit>()(session.ping(maybe), true)
needs<Screen | Audit>()(session.ping(optional), true)
needs<Files>()(session.ping({ handlers: named }), true)
needs<Screen>()(session.ping({ onProgress } as Session.CallOptions<Screen>), true)
export const generic = <R>(handlers: Session.Handlers<R>) => session.ping({ handlers })
needs<Files>()(generic(named), true)
export const declared = <R>(own: Session.CallOptions<R>): Effect.Effect<void, SessionError, R> => session.ping(own)
// @ts-expect-error R is not declared.
export const undeclared = <R>(own: Session.CallOptions<R>): Effect.Effect<void, SessionError> => session.ping(own)
export const reporting = <R>(report: Effect.Effect<void, never, R>): Effect.Effect<void, SessionError, R> =>
  session.ping({ onProgress: () => report })

// A wrapper that is typed as a `Session` keeps its callers' requirements.
export const patient: Session = { ...session, ping: (own) => session.ping({ ...own, timeout: "1 hour" }) }
needs<Screen | Audit>()(patient.ping(both), true)

// A handler is given a scope of its own, and `onProgress` is not.
const scoped = Effect.as(Effect.scope, { roots: [] })
needs<never>()(session.ping({ handlers: { roots: () => scoped } }), true)
needs<Scope.Scope>()(session.ping({ onProgress: () => scoped }), true)

// @ts-expect-error Screen is not provided.
export const unprovided: Effect.Effect<CallToolResult, SessionError> = session.callTool("a", {}, { onProgress })
// @ts-expect-error Audit is not provided.
export const unprovidedHandler: Effect.Effect<Array<Tool>, SessionError, Screen> = session.listTools(both)
// @ts-expect-error `CallOptions` would hide the handler's requirement.
export const hidden: Session.CallOptions = both

// Mistakes are still refused.
// @ts-expect-error No such option.
void session.ping({ onProgress, timeot: 1 })
// @ts-expect-error No such handler.
void session.ping({ handlers: { elicitation, root: () => ({ roots: [] }) } })
// @ts-expect-error Only `callTool` and `request` take a schema.
void session.listTools({ schema, onProgress })
// @ts-expect-error No such action.
void session.ping({ handlers: { elicitation: () => Effect.as(Audit, { action: "maybe" }) } })
// @ts-expect-error Not a duration.
void session.callTool("a", {}, { timeout: "soon" })
// @ts-expect-error Not options.
void session.ping("a")
