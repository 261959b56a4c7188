import { Option } from "effect"
import * as Opt from "../options.ts"

const MAX_CONCURRENCY = 1024

const finiteMillis: Opt.Field<number> = {
  expected: "a finite duration above zero",
  read: (input) => Option.filter(Opt.positiveMillis.read(input), Number.isFinite)
}

export const reaperOptions = {
  concurrency: Opt.withDefault(
    Opt.field<number>(`a whole number from 1 to ${MAX_CONCURRENCY}`, (input) =>
      Option.exists(Opt.count().read(input), (count) => count <= MAX_CONCURRENCY)
    ),
    8
  ),
  timeout: Opt.withDefault(Opt.positiveMillis, 30_000),
  maxBacklog: Opt.withDefault(Opt.count(), 100_000),
  sweepInterval: Opt.withDefault(finiteMillis, 5000),
  holdTimeToLive: Opt.withDefault(finiteMillis, 15_000)
}

const namespace = Opt.field<string>(
  "a name for its records in the store, of 1 to 64 characters and no control character",
  (input) => typeof input === "string" && /^[^\p{Cc}\p{Cs}]{1,64}$/u.test(input)
)

/** The options of whatever keeps its records in a store. Where others may use that store, it needs a namespace. */
export const storeOptions = (
  isSharedStore: boolean
): { readonly namespace: Opt.Field<string | undefined>; readonly storeTimeout: Opt.Field<number> } => ({
  namespace: isSharedStore ? namespace : Opt.optional(namespace),
  storeTimeout: Opt.withDefault(Opt.positiveMillis, 3000)
})
