import type { Progress } from "@modelcontextprotocol/client"
import { Predicate, Result, Schema } from "effect"
import * as Opt from "../../../core/internal/options.ts"
import { CREDENTIALS, type HeaderMap, readHeaders } from "../../../protocol/headers.ts"
import type { Params } from "../../../protocol/messages.ts"
import { RequestError } from "../../../transport/Failures.ts"
import type { Session } from "../../Session.ts"
import { type CheckedIdentity, identityError } from "../auth/identity.ts"
import { handlerFields } from "../settings.ts"

const object = <A>(): Opt.Field<A | undefined> => Opt.optional(Opt.field<A>("an object", Predicate.isObject))

const fields = {
  timeout: Opt.optional(Opt.millis),
  headers: object<unknown>(),
  meta: object<Params>(),
  onProgress: Opt.optional(Opt.callback<(progress: Progress) => unknown>()),
  handlers: object<Session.Handlers>(),
  idempotent: Opt.optional(Opt.boolean)
}

const withSchema = {
  ...fields,
  schema: Opt.optional(Opt.field<Schema.ConstraintDecoder<unknown>>("an Effect Schema", Schema.isSchema))
}

export interface CallOptions extends Partial<Omit<Opt.Values<typeof withSchema>, "headers">> {
  readonly headers?: HeaderMap | undefined
  /** The call's credential headers, which its session's background requests may use too. */
  readonly credentials?: HeaderMap | undefined
}

const NONE: Result.Result<CallOptions, never> = Result.succeed({})

export const readCallOptions = (
  name: string,
  input: unknown,
  { identity }: CheckedIdentity,
  takesSchema: boolean
): Result.Result<CallOptions, RequestError> => {
  if (input === undefined) return NONE
  const options = Result.flatMap(Opt.parse(name, takesSchema ? withSchema : fields, input), (options) =>
    options.handlers
      ? Result.map(Opt.parse(name, handlerFields, options.handlers, "handlers."), () => options)
      : Result.succeed(options)
  )
  if (Result.isFailure(options)) {
    return Result.fail(new RequestError({ reason: "arguments", message: options.failure.message }))
  }
  if (options.success.headers === undefined) return Result.succeed({ ...options.success, headers: undefined })
  const headers = readHeaders(options.success.headers)
  if (Result.isFailure(headers)) return Result.fail(identityError(name, headers.failure))
  const entries = Object.entries(headers.success)
  const credentials = entries.filter(([header]) => CREDENTIALS.has(header))
  const [first] = credentials
  if (first && identity.principal === undefined) {
    const problem = `the header ${first[0]} is a credential, so two users would share one session. Put it in the identity, or give a principal`
    return Result.fail(identityError(name, problem))
  }
  return Result.succeed({
    ...options.success,
    headers: Object.fromEntries(entries.filter(([header]) => !CREDENTIALS.has(header))),
    credentials: first && Object.fromEntries(credentials)
  })
}
