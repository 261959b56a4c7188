import { Effect, Predicate, Schema } from "effect"
import type { Params } from "../../protocol/messages.ts"
import { InvalidResult, type SessionError } from "../../transport/Failures.ts"

/** Runs a `request` whose result the hub changes. Its `schema` is kept from the pool, and decodes the changed result. */
export const mapRaw = (
  hubName: string,
  options: unknown,
  request: (options: unknown) => Effect.Effect<Params, SessionError>
): Effect.Effect<unknown, SessionError> => {
  if (!Predicate.isObject(options) || !Schema.isSchema(options.schema)) return request(options)
  const { schema, ...plain } = options
  // The schema's own message may quote the result, whose secrets only the pool can mask.
  const message = `${hubName}: the call ran, but its result does not fit the schema. See this error's result.`
  return Effect.flatMap(request(plain), (result) =>
    Effect.mapError(
      Schema.decodeUnknownEffect(schema as Schema.Decoder<unknown>)(result),
      () => new InvalidResult({ reason: "schema", message, result })
    )
  )
}
