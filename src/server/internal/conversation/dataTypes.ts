/** How the `data` schema of `Conversations.make` types its callbacks, in both APIs. */
import type { Schema } from "effect"

/** A schema that needs no service, or none. */
export type DataSchema = Schema.Codec<unknown, unknown> | undefined

/** What `create` must give: a value of the schema, or without one anything that JSON can hold. */
export type Created<S extends DataSchema> = S extends { readonly Type: infer Decoded } ? Decoded : unknown

/** What the other callbacks get as `data`. */
export type DataOf<S extends DataSchema> = S extends { readonly Type: infer Decoded }
  ? Decoded
  : Schema.Json | undefined

/** A conversation whose `data` has been decoded. */
export interface WithData<Data> {
  readonly id: string
  readonly principal: string | undefined
  readonly data: Data
}
