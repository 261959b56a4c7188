/** Reads options. A refusal names the option and never repeats its value, which may be a secret. */
import { Duration, Effect, Option, Predicate, Result, Schema } from "effect"
import { InvalidConfig } from "../Errors.ts"

export interface Field<A> {
  readonly expected: string
  readonly read: (input: unknown) => Option.Option<A>
  /** What an absent option becomes. Without it, the option is required. */
  readonly fallback?: { readonly value: A }
}

export type Values<Fields> = { readonly [Name in keyof Fields]: Fields[Name] extends Field<infer A> ? A : never }

/** A required option that passes a guard. */
export const field = <A>(expected: string, is: (input: unknown) => boolean): Field<A> => ({
  expected,
  read: (input) => (is(input) ? Option.some(input as A) : Option.none())
})

export const withDefault = <A, const B>(self: Field<A>, value: B): Field<A | B> => ({ ...self, fallback: { value } })

export const optional = <A>(self: Field<A>): Field<A | undefined> => withDefault(self, undefined)

export const boolean: Field<boolean> = field("true or false", Predicate.isBoolean)

export const text: Field<string> = field("a non-empty string", Schema.is(Schema.NonEmptyString))

export const texts: Field<ReadonlyArray<string>> = field("an array of strings", Schema.is(Schema.Array(Schema.String)))

export const callback = <F>(): Field<F> => field("a function", Predicate.isFunction)

export const oneOf = <const L extends string>(...choices: ReadonlyArray<L>): Field<L> =>
  field(`one of ${choices.map((choice) => `"${choice}"`).join(", ")}`, Schema.is(Schema.Literals(choices)))

/** A whole number from `minimum` up, or `Infinity`. */
export const count = (minimum = 1): Field<number> =>
  field(
    `a whole number, ${minimum} or more`,
    (input) => input === Infinity || (Number.isSafeInteger(input) && (input as number) >= minimum)
  )

const isDurationLike = (input: unknown): boolean =>
  !Number.isNaN(input) &&
  (!Predicate.isObject(input) ||
    Duration.isDuration(input) ||
    Object.keys(input).every((unit) => /^(weeks|days|hours|minutes|(milli|micro|nano)?seconds)$/.test(unit)))

const duration = (expected: string, accepts: (millis: number) => boolean): Field<number> => ({
  expected: `${expected}, in milliseconds or as text such as "10 minutes"`,
  read: (input) =>
    isDurationLike(input)
      ? Duration.fromInput(input as Duration.Input).pipe(Option.map(Duration.toMillis), Option.filter(accepts))
      : Option.none()
})

/** A `Duration.Input`, read as milliseconds. */
export const millis: Field<number> = duration("a duration of zero or more", (value) => value >= 0)

export const positiveMillis: Field<number> = duration("a duration above zero", (value) => value > 0)

export const invalid = (subject: string, option: string, expected: string): InvalidConfig =>
  new InvalidConfig({ reason: "invalid", option, message: `${subject}: option "${option}" must be ${expected}.` })

/** `prefix` is the path of a nested group of options, such as `"reaper."`. */
export const parse = <Fields extends Record<string, Field<unknown>>>(
  subject: string,
  fields: Fields,
  input: unknown,
  prefix = ""
): Result.Result<Values<Fields>, InvalidConfig> => {
  const given = input ?? {}
  if (!Predicate.isObject(given))
    return Result.fail(
      invalid(subject, prefix.slice(0, -1) || "options", `an object, such as { ${Object.keys(fields)[0]}: … }`)
    )
  const stranger = Object.keys(given).find((name) => !Object.hasOwn(fields, name))
  if (stranger !== undefined) {
    const option = prefix + stranger
    const message = `${subject}: unknown option ${JSON.stringify(option)}. Known options include ${Object.keys(fields).join(", ")}.`
    return Result.fail(new InvalidConfig({ reason: "unknown", option, message }))
  }
  const values: Record<string, unknown> = {}
  for (const [name, { expected, read, fallback }] of Object.entries(fields)) {
    const option = prefix + name
    if (given[name] !== undefined) {
      const value = read(given[name])
      if (Option.isNone(value)) return Result.fail(invalid(subject, option, expected))
      values[name] = value.value
    } else if (fallback) {
      values[name] = fallback.value
    } else {
      const message = `${subject}: option "${option}" is missing. It must be ${expected}.`
      return Result.fail(new InvalidConfig({ reason: "missing", option, message }))
    }
  }
  return Result.succeed(values as Values<Fields>)
}

/** `parse`, as an effect. */
export const read = <Fields extends Record<string, Field<unknown>>>(
  subject: string,
  fields: Fields,
  input: unknown,
  prefix?: string
): Effect.Effect<Values<Fields>, InvalidConfig> =>
  Effect.suspend(() => Effect.fromResult(parse(subject, fields, input, prefix)))
