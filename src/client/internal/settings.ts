import type { ClientCapabilities, Implementation, OAuthClientProvider } from "@modelcontextprotocol/client"
import { Effect, Predicate, Schedule } from "effect"
import type { InvalidConfig } from "../../core/Errors.ts"
import { Leases } from "../../core/internal/lease/leases.ts"
import * as Opt from "../../core/internal/options.ts"
import { isSpec } from "../../protocol/specTypes.ts"
import type { Unauthorized } from "../../transport/Failures.ts"
import type { Connector } from "../../transport/internal/channel.ts"
import { EndpointValue } from "../../transport/internal/endpointValue.ts"
import type { Identity } from "../Identity.ts"
import * as Retry from "../Retry.ts"
import type { Session } from "../Session.ts"

type Hook<Input> = (input: Input) => unknown

const hook = <Input>(): Opt.Field<Hook<Input> | undefined> => Opt.optional(Opt.callback<Hook<Input>>())

const provider = {
  ...hook<Identity>(),
  expected: "a function of the identity. Fixed values go in the endpoint's options"
}

export const handlerFields = {
  elicitation: Opt.optional(Opt.callback<Session.Handlers["elicitation"]>()),
  sampling: Opt.optional(Opt.callback<Session.Handlers["sampling"]>()),
  roots: Opt.optional(Opt.callback<Session.Handlers["roots"]>())
}

export const isOAuthProvider = (input: unknown): input is OAuthClientProvider =>
  Predicate.hasProperty(input, "tokens") && Predicate.hasProperty(input, "clientInformation")

export const poolFields = {
  endpoint: EndpointValue.field,
  name: Opt.optional(Opt.text),
  ...Leases.options,
  capacity: Opt.optional(Opt.count()),
  maxConcurrency: Opt.withDefault(Opt.count(), 256),
  maxConcurrencyPerSession: Opt.withDefault(Opt.count(), 64),
  perPrincipal: Opt.optional(Opt.field<unknown>("an object", Predicate.isObject)),
  evictAfter: Opt.withDefault(Opt.millis, 0),
  openTimeout: Opt.optional(Opt.positiveMillis),
  maxMessageSize: Opt.withDefault(Opt.count(), 32 * 1024 * 1024),
  maxListPages: Opt.withDefault(Opt.count(), 1000),
  retain: Opt.optional(Opt.millis),
  namespace: Opt.optional(Opt.text),
  requestTimeout: Opt.withDefault(Opt.positiveMillis, 60_000),
  totalTimeout: Opt.withDefault(Opt.positiveMillis, 30 * 60_000),
  pooling: Opt.withDefault(Opt.boolean, true),
  onLost: Opt.withDefault(Opt.oneOf("replace", "fail"), "replace"),
  retry: Opt.withDefault(
    Opt.field<Schedule.Schedule<unknown, Retry.Repeatable>>(
      "an Effect Schedule, such as Schedule.recurs(0) for no retries",
      Schedule.isSchedule
    ),
    Retry.default
  ),
  headers: provider,
  meta: hook<Identity>(),
  env: provider,
  ignoreHeaders: Opt.withDefault(Opt.texts, []),
  onOpen: hook<{ readonly session: Session; readonly identity: Identity }>(),
  onUnauthorized: hook<{ readonly identity: Identity; readonly error: Unauthorized }>(),
  authProvider: Opt.optional(
    Opt.field<OAuthClientProvider | Hook<Identity>>(
      "an OAuthClientProvider, or a function that gives one",
      (input) => Predicate.isFunction(input) || isOAuthProvider(input)
    )
  ),
  handlers: Opt.optional(Opt.field<Session.Handlers>("an object", Predicate.isObject)),
  logLevel: Opt.optional(Opt.oneOf("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")),
  onNotification: hook<{ readonly notification: Session.Notification; readonly identity: Identity }>(),
  capabilities: Opt.optional(Opt.field<ClientCapabilities>("MCP client capabilities", isSpec("ClientCapabilities"))),
  clientInfo: Opt.withDefault(Opt.field<Implementation>("a name and a version", isSpec("Implementation")), {
    name: "mcp-sessions",
    version: "0.1.0"
  })
}

export const perPrincipalFields = {
  sessions: Opt.withDefault(Opt.count(), Infinity),
  concurrency: Opt.withDefault(Opt.count(), Infinity)
}

const STDIO_OPEN_TIMEOUT = 3 * 60_000

/** The options, with every default filled in. All durations are milliseconds. */
export interface Settings extends Omit<Opt.Values<typeof poolFields>, "endpoint" | "perPrincipal"> {
  readonly perPrincipal: Opt.Values<typeof perPrincipalFields>
  readonly openTimeout: number
  readonly connector: Connector
  readonly name: string
  readonly capacity: number
}

export const readSettings = Effect.fnUntraced(function* (input: unknown): Effect.fn.Return<Settings, InvalidConfig> {
  const { endpoint, ...options } = yield* Opt.read("SessionPool", poolFields, input)
  yield* Opt.read("SessionPool", handlerFields, options.handlers, "handlers.")
  const connector = yield* Effect.fromResult(endpoint)
  const { kind } = connector
  // An option that this kind of endpoint would ignore is refused.
  const refuse = (option: string, expected: string): InvalidConfig => Opt.invalid("SessionPool", option, expected)
  if (options.env && kind !== "stdio") return yield* refuse("env", "left out: only a stdio endpoint has an environment")
  if (options.authProvider && kind === "stdio") return yield* refuse("authProvider", "left out for a stdio endpoint")
  if (options.retain && kind !== "http")
    return yield* refuse("retain", "0: only Streamable HTTP sessions can be resumed")
  if (options.retain && !options.pooling) return yield* refuse("retain", "0 when pooling is false")
  const capacity = options.capacity ?? (kind === "stdio" ? 32 : 1000)
  const perPrincipal = yield* Opt.read("SessionPool", perPrincipalFields, options.perPrincipal, "perPrincipal.")
  const openTimeout = options.openTimeout ?? (kind === "stdio" ? STDIO_OPEN_TIMEOUT : options.requestTimeout)
  return { ...options, connector, name: options.name ?? connector.name, capacity, perPrincipal, openTimeout }
})
