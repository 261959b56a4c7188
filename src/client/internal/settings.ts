import type { ClientCapabilities, Implementation } from "@modelcontextprotocol/client"
import { isSpecType } from "@modelcontextprotocol/client"
import { Effect, Predicate, Schedule } from "effect"
import type { InvalidConfig } from "../../core/Errors.ts"
import { Leases } from "../../core/internal/lease/leases.ts"
import * as Opt from "../../core/internal/options.ts"
import { endpointField } from "../../transport/internal/connectors.ts"
import * as Retry from "../Retry.ts"
import type { Session } from "../Session.ts"
import type { SessionPool } from "../SessionPool.ts"

type Given = SessionPool.Options

const hook = <Name extends keyof Given>(): Opt.Field<Given[Name] | undefined> =>
  Opt.optional(Opt.callback<Given[Name]>())

const provider = <Name extends keyof Given>(): Opt.Field<Given[Name] | undefined> => ({
  ...hook<Name>(),
  expected: "a function of the identity. Fixed values go in the endpoint's options"
})

export const handlerFields = {
  elicitation: Opt.optional(Opt.callback<Session.Handlers["elicitation"]>()),
  sampling: Opt.optional(Opt.callback<Session.Handlers["sampling"]>()),
  roots: Opt.optional(Opt.callback<Session.Handlers["roots"]>())
}

export const isOAuthProvider = (input: unknown): boolean =>
  Predicate.hasProperty(input, "tokens") && Predicate.hasProperty(input, "clientInformation")

const fields = {
  endpoint: endpointField,
  name: Opt.optional(Opt.text),
  ...Leases.options,
  capacity: Opt.optional(Opt.count()),
  maxConcurrency: Opt.withDefault(Opt.count(), 256),
  maxConcurrencyPerSession: Opt.withDefault(Opt.count(), 64),
  maxMessageSize: Opt.withDefault(Opt.count(), 32 * 1024 * 1024),
  maxListPages: Opt.withDefault(Opt.count(), 1000),
  retain: Opt.optional(Opt.millis),
  namespace: Opt.optional(Opt.text),
  requestTimeout: Opt.withDefault(Opt.positiveMillis, 60_000),
  totalTimeout: Opt.withDefault(Opt.positiveMillis, 30 * 60_000),
  pooling: Opt.withDefault(Opt.boolean, true),
  onLost: Opt.withDefault(Opt.oneOf("replace", "fail"), "replace"),
  retry: Opt.withDefault(
    Opt.field<NonNullable<Given["retry"]>>(
      "an Effect Schedule, such as Schedule.recurs(0) for no retries",
      Schedule.isSchedule
    ),
    Retry.default
  ),
  headers: provider<"headers">(),
  meta: hook<"meta">(),
  env: provider<"env">(),
  ignoreHeaders: Opt.withDefault(Opt.texts, []),
  onOpen: hook<"onOpen">(),
  onUnauthorized: hook<"onUnauthorized">(),
  authProvider: Opt.optional(
    Opt.field<Given["authProvider"]>(
      "an OAuthClientProvider, or a function that gives one",
      (input) => Predicate.isFunction(input) || isOAuthProvider(input)
    )
  ),
  handlers: Opt.optional(Opt.field<Session.Handlers>("an object", Predicate.isObject)),
  capabilities: Opt.optional(Opt.field<ClientCapabilities>("MCP client capabilities", isSpecType.ClientCapabilities)),
  clientInfo: Opt.withDefault(Opt.field<Implementation>("a name and a version", isSpecType.Implementation), {
    name: "mcp-sessions",
    version: "0.1.0"
  })
}

export type Options = Opt.Values<typeof fields>

/** The options, with the defaults that depend on the endpoint. */
export type Settings = Options & { readonly name: string; readonly capacity: number }

export const readOptions = (input: unknown): Effect.Effect<Options, InvalidConfig> =>
  Effect.tap(Opt.read("SessionPool", fields, input), ({ handlers }) =>
    Opt.read("SessionPool", handlerFields, handlers, "handlers.")
  )

/** Refuses options that this kind of endpoint would silently ignore. */
export const checkAgainst = (options: Options, kind: "http" | "sse" | "stdio"): Effect.Effect<void, InvalidConfig> => {
  const refuse = (option: string, expected: string): Effect.Effect<never, InvalidConfig> =>
    Effect.fail(Opt.invalid("SessionPool", option, expected))
  if (options.env && kind !== "stdio") return refuse("env", "left out: only a stdio endpoint has an environment")
  if (options.authProvider && kind === "stdio") return refuse("authProvider", "left out for a stdio endpoint")
  if (options.retain && kind !== "http") return refuse("retain", "0: only Streamable HTTP sessions can be resumed")
  if (options.retain && !options.pooling) return refuse("retain", "0 when pooling is false")
  return Effect.void
}
