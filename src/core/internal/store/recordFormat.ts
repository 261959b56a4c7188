import { Predicate, Result, Schema } from "effect"
import { StoreError } from "../../Errors.ts"

/** How the values of one kind of record are written: JSON, with the number of their format. */
export interface RecordFormat<A> {
  readonly encode: (record: A) => string
  /** Never throws, whatever the bytes. The failure repeats none of them, because records are secret. */
  readonly decode: (value: string) => Result.Result<A, StoreError>
}

export const make = <A extends object>(format: number, schema: Schema.Decoder<A>): RecordFormat<A> => {
  const decode = Schema.decodeUnknownSync(schema)
  const corrupt = (): StoreError =>
    new StoreError({ reason: "corrupt", message: "A stored record is corrupt. It is left alone." })
  const newer = (): StoreError =>
    new StoreError({
      reason: "newer-format",
      message: `A stored record is newer than format ${format}. It is left alone; upgrade mcp-sessions to read it.`
    })
  const parse = (value: string): Result.Result<A, StoreError> => {
    const json: unknown = JSON.parse(value)
    const found = Predicate.hasProperty(json, "format") ? json.format : undefined
    if (found === format) return Result.succeed(decode(json))
    return Result.fail(Predicate.isNumber(found) && found > format ? newer() : corrupt())
  }
  return {
    encode: (record) => JSON.stringify({ format, ...record }),
    decode: (value) => Result.flatMap(Result.try({ try: () => parse(value), catch: corrupt }), (result) => result)
  }
}

/** The most that a user's JSON may take in a record. */
export const MAX_DATA_BYTES = 64 * 1024

/** A value as it will come back from a store, or nothing if it is not JSON or is over `MAX_DATA_BYTES`. */
export const toData = (value: unknown): Schema.Json | undefined => {
  const text = Result.getOrUndefined(Result.try(() => JSON.stringify(value)))
  return text !== undefined && Buffer.byteLength(text) <= MAX_DATA_BYTES ? JSON.parse(text) : undefined
}
