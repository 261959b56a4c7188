import { type AuthInfo, getOAuthProtectedResourceMetadataUrl } from "@modelcontextprotocol/server"
import { Effect, Option, Predicate } from "effect"
import type { InvalidConfig } from "../../core/Errors.ts"
import type { CallbackResult } from "../../core/internal/callback.ts"
import * as Opt from "../../core/internal/options.ts"
import { reaperOptions, storeOptions } from "../../core/internal/reaper/options.ts"
import type { ServerFactory } from "../Connection.ts"
import type { Conversation } from "../Conversations.ts"

export const SUBJECT = "SessionHost"

type Principal = (input: { request: Request; authInfo: AuthInfo | undefined }) => CallbackResult<unknown>

const group = Opt.optional(Opt.field<unknown>("an object", Predicate.isObject))

const names = (example: string, pattern: RegExp): Opt.Field<ReadonlyArray<string> | undefined> =>
  Opt.optional(
    Opt.field(
      `an array whose entries look like "${example}", with no wildcard or path`,
      (input) => Array.isArray(input) && input.every((name) => Predicate.isString(name) && pattern.test(name))
    )
  )

const server = Opt.field<ServerFactory>("a function that makes a new McpServer each time", Predicate.isFunction)

const fields = {
  conversations: group,
  name: Opt.optional(Opt.text),
  capacity: Opt.withDefault(Opt.count(), 10_000),
  maxSessionsPerPrincipal: Opt.withDefault(Opt.count(), Infinity),
  maxSubscriptions: Opt.withDefault(Opt.count(), 1024),
  idleTimeToLive: Opt.withDefault(Opt.positiveMillis, 30 * 60_000),
  drainTimeout: Opt.withDefault(Opt.millis, 5000),
  stateless: Opt.withDefault(Opt.boolean, false),
  deleteOrphans: Opt.withDefault(Opt.boolean, true),
  reaper: group,
  replay: Opt.optional(
    Opt.field<unknown>("true, false or an object", (input) => Predicate.isBoolean(input) || Predicate.isObject(input))
  ),
  principal: Opt.optional(Opt.callback<Principal>()),
  auth: group,
  refuseWith: Opt.withDefault(Opt.oneOf("status", "error"), "status"),
  anonymous: Opt.withDefault(Opt.boolean, false),
  allowedHosts: names("mcp.example.com", /^[^\s/*]+$/),
  allowedOrigins: names("https://app.example.com", /^([a-z][a-z\d+.-]*:\/\/)?[^\s/*]+$/i),
  maxBodySize: Opt.withDefault(Opt.count(), 4 * 1024 * 1024)
}

const callbacks = {
  // `Conversations.make` applies a schema and takes it out, so one that gets here would be ignored.
  data: Opt.optional(Opt.field<never>("a Schema, given to Conversations.make", () => false)),
  create: Opt.optional(Opt.callback<(conversation: Omit<Conversation, "data">) => CallbackResult<unknown>>()),
  open: Opt.optional(Opt.callback<(conversation: Conversation) => CallbackResult<unknown>>()),
  delete: Opt.optional(Opt.callback<(conversation: Conversation) => CallbackResult<unknown>>())
}

/** An OAuth identifier has no query or fragment. This one is published, so it may have no password either. */
const isIdentifier = (input: unknown): boolean =>
  Predicate.isString(input) && /^https?:\/\/[^\s/?#"@]+(\/[^\s?#]*)?$/.test(input) && URL.canParse(input)

const authFields = {
  resource: Opt.field<string>(
    'the URL that clients call, such as "https://example.com/mcp", with no query',
    isIdentifier
  ),
  authorizationServers: Opt.field<ReadonlyArray<string>>(
    'an array of one or more issuers, such as "https://login.example.com"',
    (input) => Array.isArray(input) && input.length > 0 && input.every(isIdentifier)
  ),
  scopes: Opt.optional(Opt.texts),
  verify: Opt.callback<(input: { readonly token: string }) => CallbackResult<unknown>>()
}

const MAX_REPLAY_TIME = 24 * 60 * 60_000

const replayFields = {
  timeToLive: Opt.withDefault<number, number>(
    {
      expected: "a duration above zero, of at most a day",
      read: (input) => Option.filter(Opt.positiveMillis.read(input), (millis) => millis <= MAX_REPLAY_TIME)
    },
    5 * 60_000
  ),
  maxBytes: Opt.withDefault(Opt.count(), 64 * 1024 * 1024)
}

export type ReplaySettings = Opt.Values<typeof replayFields>

export interface AuthSettings extends Opt.Values<typeof authFields> {
  readonly metadataUrl: URL
}

type GivenCommonly = Opt.Values<typeof fields> & Opt.Values<ReturnType<typeof storeOptions>>

/** All but `server`, which a proxy's host does not have. All durations are milliseconds. */
export interface CommonSettings extends Omit<GivenCommonly, "conversations" | "reaper" | "auth" | "replay"> {
  readonly name: string
  readonly conversations: Opt.Values<typeof callbacks>
  readonly auth: AuthSettings | undefined
  readonly reaper: Opt.Values<typeof reaperOptions>
  readonly replay: ReplaySettings | undefined
}

export interface Settings extends CommonSettings {
  readonly server: ServerFactory
}

/** Refuses `feature` unless the host can name its callers, or `anonymous` says that it need not. */
export const requireOwners = (
  { principal, auth, anonymous }: Partial<Pick<Settings, "principal" | "auth" | "anonymous">>,
  feature: string
): Effect.Effect<void, InvalidConfig> =>
  principal || auth || anonymous
    ? Effect.void
    : Effect.fail(Opt.invalid(SUBJECT, "principal", `given for ${feature}, unless there is auth or anonymous is true`))

const readAuth = Effect.fnUntraced(function* ({
  auth,
  principal
}: Pick<Opt.Values<typeof fields>, "auth" | "principal">) {
  if (auth === undefined) return undefined
  if (principal) return yield* Opt.invalid(SUBJECT, "auth", "given in place of principal, and not beside it")
  const given = yield* Opt.read(SUBJECT, authFields, auth, "auth.")
  return { ...given, metadataUrl: new URL(getOAuthProtectedResourceMetadataUrl(new URL(given.resource))) }
})

const complete = Effect.fnUntraced(function* <Given extends GivenCommonly>(given: Given) {
  return {
    ...given,
    name: given.name ?? given.namespace ?? "host",
    conversations: yield* Opt.read(SUBJECT, callbacks, given.conversations, "conversations."),
    auth: yield* readAuth(given),
    reaper: yield* Opt.read(SUBJECT, reaperOptions, given.reaper, "reaper."),
    replay: given.replay
      ? yield* Opt.read(SUBJECT, replayFields, given.replay === true ? {} : given.replay, "replay.")
      : undefined
  }
})

export const readSettings = (options: unknown, durable: boolean): Effect.Effect<Settings, InvalidConfig> =>
  Effect.flatMap(Opt.read(SUBJECT, { server, ...fields, ...storeOptions(durable) }, options), complete)

export const readCommonSettings = (options: unknown, durable: boolean): Effect.Effect<CommonSettings, InvalidConfig> =>
  Effect.flatMap(Opt.read(SUBJECT, { ...fields, ...storeOptions(durable) }, options), complete)
