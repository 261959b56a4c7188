/** Runs the user's handler for a question of the server's: elicitation, sampling or roots. */
import type { ClientCapabilities } from "@modelcontextprotocol/client"
import { type Cause, Effect, Predicate, Struct } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import { Code, type Params, type RpcError } from "../../../protocol/messages.ts"
import { isSpec } from "../../../protocol/specTypes.ts"
import type { Session } from "../../Session.ts"
import type { Settings } from "../settings.ts"

interface Question {
  readonly method: string
  readonly isRequest: (params: unknown) => boolean
  readonly isResult: (result: unknown) => boolean
}

/** By the name of their handler, which is that of their capability too. */
export const QUESTIONS: Readonly<Record<keyof Session.Handlers, Question>> = {
  elicitation: {
    method: "elicitation/create",
    // From 2026-07-28 on, a URL elicitation has no id.
    isRequest: (params) => isSpec("ElicitRequestParams")({ elicitationId: "", ...(params as Params) }),
    isResult: isSpec("ElicitResult")
  },
  sampling: {
    method: "sampling/createMessage",
    isRequest: isSpec("CreateMessageRequestParams"),
    isResult: isSpec("CreateMessageResultWithTools")
  },
  roots: { method: "roots/list", isRequest: () => true, isResult: isSpec("ListRootsResult") }
}

export const QUESTION_KINDS = Struct.keys(QUESTIONS)

const kindOf = (method: string): keyof Session.Handlers | undefined =>
  QUESTION_KINDS.find((kind) => QUESTIONS[kind].method === method)

/** For handlers that pass questions on to a client: what that client has declared, in place of what they would imply. */
export const declaredFor = new WeakMap<Session.Handlers, ClientCapabilities>()

export const capabilitiesOf = (settings: Settings, own: Session.Handlers | undefined): ClientCapabilities => {
  const has = (name: keyof Session.Handlers): boolean => Boolean(own?.[name] ?? settings.handlers?.[name])
  return {
    ...(has("elicitation") && { elicitation: { form: {} } }),
    ...(has("sampling") && { sampling: {} }),
    ...(has("roots") && { roots: {} }),
    ...(own && declaredFor.get(own)),
    ...settings.capabilities
  }
}

/** Fills the fields that an accepted form left out with the defaults that the server gave. */
const withDefaults = (params: Params, result: Params): Params => {
  const { properties } = (params.requestedSchema ?? {}) as { readonly properties?: Record<string, Params> }
  if (result.action !== "accept" || !properties) return result
  const defaults = Object.entries(properties).flatMap(([name, field]) =>
    "default" in field ? [[name, field.default]] : []
  )
  return { ...result, content: { ...Object.fromEntries(defaults), ...(result.content as Params | undefined) } }
}

/** The server gets `error`, and never the text of the handler's own failure. */
export interface HandlerFailure {
  readonly error: RpcError
  readonly cause?: Cause.Cause<unknown> | undefined
  /** It is the answer of a proxy's client, and no fault of this program's. */
  readonly isRelayed?: boolean
}

export const hasHandler = (handlers: Session.Handlers | undefined, method: string): boolean => {
  const name = kindOf(method)
  return name !== undefined && handlers?.[name] !== undefined
}

/** Runs the call's own handler, or else the pool's. */
export const runHandler = (
  method: string,
  input: Session.HandlerInput<Params>,
  ofCall: Session.Handlers | undefined,
  ofPool: Session.Handlers | undefined
): Effect.Effect<Params, HandlerFailure> => {
  const refuse = (code: number, message: string, cause?: Cause.Cause<unknown>): Effect.Effect<never, HandlerFailure> =>
    Effect.fail({ error: { code, message }, cause })
  const name = kindOf(method)
  const question = name && QUESTIONS[name]
  const handler = name && (ofCall?.[name] ?? ofPool?.[name])
  if (!question || !handler) return refuse(Code.methodNotFound, `The client has no ${name ?? "such"} handler`)
  if (!question.isRequest(input.params)) return refuse(Code.invalidParams, `Invalid ${name} request`)
  return runCallback<unknown>(() => handler(input as never)).pipe(
    Effect.catchCause((cause) => refuse(Code.internalError, `The ${name} handler failed`, cause)),
    Effect.flatMap((result) =>
      Predicate.isObject(result) && question.isResult(result)
        ? Effect.succeed(name === "elicitation" ? withDefaults(input.params, result) : result)
        : refuse(Code.internalError, `The ${name} handler gave an invalid result`)
    )
  )
}
