/** What the two ways to name a caller, `principal` and `auth`, have in common. */
import { type Effect, Predicate, Schema } from "effect"
import type { HttpRefusal } from "./refusal.ts"

/** Gives the principal, or nothing for an anonymous caller. */
export type Admission = Effect.Effect<string | undefined, HttpRefusal>

export const Principal: Schema.Codec<string> = Schema.NonEmptyString.check(Schema.isMaxLength(1024))

/** An error's name and where it was made, for a log. Its message and fields are left out: they may quote a token. */
export const describeError = (error: unknown): string => {
  if (!Predicate.isError(error)) return `a value of type ${typeof error}`
  const frame = /^ +at (.+:\d+:\d+\)?)$/m.exec(error.stack ?? "")?.[1]
  return frame ? `${error.name} at ${frame}` : error.name
}
