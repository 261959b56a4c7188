/** What resources and prompts have in common: parameters that arrive as text, content from users' code, and completion. */
import type { CompleteResult } from "@modelcontextprotocol/server"
import { Cause, Effect, Predicate, Schema } from "effect"
import * as Opt from "../../../core/internal/options.ts"
import { Code, type Params, type RpcError } from "../../../protocol/messages.ts"
import { type Answer, invalidParams } from "../turn/direct.ts"
import { duringCall } from "./current.ts"
import type { Runner } from "./runner.ts"

type Fields = Readonly<Record<string, Schema.Codec<unknown, unknown>>>
type Completions = Readonly<Record<string, (input: { value: string; arguments: Params }) => unknown>>

/** The most values that the protocol allows in one completion. */
const MAX_COMPLETIONS = 100

/** How much a client is told of what is wrong with its arguments. */
export const MAX_PROBLEM_LENGTH = 8192

const recordOf = <A>(expected: string, isMember: (member: unknown) => boolean): Opt.Field<A> =>
  Opt.field<A>(expected, (input) => Predicate.isObject(input) && Object.values(input).every(isMember))

export const labelFields = { name: Opt.text, title: Opt.optional(Opt.text), description: Opt.optional(Opt.text) }

export const parameterFields = {
  parameters: Opt.optional(recordOf<Fields>("an object of schemas", Schema.isSchema)),
  completion: Opt.optional(recordOf<Completions>("an object of functions", Predicate.isFunction))
}

/** Every value arrives as text, so a number or a date is read from that. */
export const parametersReaderOf = (fields: Fields): ((given: Params) => Answer<unknown>) => {
  const decode = Schema.decodeUnknownEffect(Schema.toCodecStringTree(Schema.Struct(fields)))
  return (given) =>
    Effect.catch(decode(given, { errors: "all" }), ({ message }) =>
      invalidParams(`Invalid parameters: ${message.slice(0, MAX_PROBLEM_LENGTH)}`)
    )
}

const internalError = (error: unknown): RpcError => ({
  code: Code.internalError,
  message: String((Predicate.hasProperty(error, "message") && error.message) || error)
})

/**
 * Runs users' code, which gives a value or an effect, and converts its value. A failure that is a string goes to the
 * client. Any other, a defect or a throw is logged under `subject` instead.
 */
export const produce = <A>(
  runner: Runner,
  subject: string,
  callback: () => unknown,
  convert: (value: unknown) => A
): Answer<A> => {
  const produced = Effect.suspend(() => {
    const given = callback()
    return Effect.isEffect(given) ? (given as Effect.Effect<unknown, unknown>) : Effect.succeed(given)
  })
  const reported = Effect.catchCause(Effect.map(Effect.scoped(produced), convert), (cause) => {
    const failure = Cause.squash(cause)
    if (Cause.hasFails(cause) && !Cause.hasDies(cause) && Predicate.isString(failure)) return Effect.fail(failure)
    const log = Effect.logError(`${subject} failed with a defect, or with a failure that is no string.`, cause)
    return Effect.andThen(log, Effect.fail("The server failed unexpectedly."))
  })
  return Effect.mapError(
    runner.use((call) => duringCall(call, reported)),
    internalError
  )
}

const toCompletion = (given: unknown): CompleteResult => {
  const all = Schema.decodeUnknownSync(Schema.Array(Schema.String))(given)
  const values = all.slice(0, MAX_COMPLETIONS)
  return { completion: { values, total: all.length, hasMore: all.length > values.length } }
}

export const NO_COMPLETION = toCompletion([])

export type Complete = (runner: Runner, name: string, value: string, known: Params) => Answer<CompleteResult>

export const completerOf =
  (subject: string, completion: Completions): Complete =>
  (runner, name, value, known) => {
    const suggest = Object.hasOwn(completion, name) ? completion[name] : undefined
    if (!suggest) return Effect.succeed(NO_COMPLETION)
    return produce(runner, subject, () => suggest({ value, arguments: known }), toCompletion)
  }
