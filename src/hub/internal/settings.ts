/** Reads a hub's options. */
import { Effect, Predicate, Struct } from "effect"
import { handlerFields, perPrincipalFields, poolFields } from "../../client/internal/settings.ts"
import type { InvalidConfig } from "../../core/Errors.ts"
import * as Opt from "../../core/internal/options.ts"
import type { Entry } from "../Entry.ts"

export const SUBJECT = "SessionHub"

const MAX_SERVERS = 1000

const CALLBACKS = [
  "headers",
  "meta",
  "env",
  "onOpen",
  "onUnauthorized",
  "authProvider",
  "handlers",
  "onNotification"
] as const

const callbackFields = Struct.pick(poolFields, CALLBACKS)

/** The pool's options that an entry may set. */
export const dataFields = Struct.omit(poolFields, [...CALLBACKS, "endpoint", "name", "retry"])

/** Entries by name, which have not been read yet. */
export type Entries = Readonly<Record<string, unknown>>

/** A `Map` or a promise would pass for an object with no entries. */
export const isEntries = (input: unknown): input is Entries =>
  Predicate.isObject(input) &&
  !Predicate.isIterable(input) &&
  !Predicate.isPromiseLike(input) &&
  Object.keys(input).length <= MAX_SERVERS

export const entriesField = Opt.field<Entries>(`an object of up to ${MAX_SERVERS} entries by name`, isEntries)

type AskServers = (input: { readonly principal: string | undefined }) => unknown

type Permit = (input: {
  readonly name: string
  readonly entry: Entry
  readonly principal: string | undefined
}) => unknown

const hubFields = {
  servers: Opt.field<Entries | AskServers>(
    `${entriesField.expected}, or a function that gives one`,
    (input) => Predicate.isFunction(input) || isEntries(input)
  ),
  sharedServers: Opt.optional(entriesField),
  userCallbacks: Opt.optional(Opt.field<unknown>("an object", Predicate.isObject)),
  permit: Opt.optional(Opt.callback<Permit>()),
  capacity: Opt.withDefault(Opt.count(), 10_000),
  maxProcesses: Opt.withDefault(Opt.count(), 64),
  listTimeout: Opt.withDefault(Opt.positiveMillis, 5000)
}

const fields = { ...Struct.omit(poolFields, ["endpoint"]), ...hubFields }

export type Owner = "operator" | "user"

type Callbacks = Opt.Values<typeof callbackFields>

/** All durations are milliseconds. */
export interface HubSettings extends Pick<Opt.Values<typeof hubFields>, "capacity" | "maxProcesses" | "listTimeout"> {
  /** The hub's own messages begin with it. */
  readonly name: string
  /** Goes before the name of each pool. */
  readonly poolPrefix: string
  readonly operatorEntries: Entries
  /** The option `servers`, if it is a function. */
  readonly askServers: AskServers | undefined
  readonly permit: Permit | undefined
  readonly perPrincipal: Opt.Values<typeof perPrincipalFields>
  readonly callbacks: Readonly<Record<Owner, Callbacks>>
  /** What a pool has where its entry sets nothing. */
  readonly defaults: Omit<Opt.Values<typeof dataFields>, "capacity" | "perPrincipal"> &
    Pick<Opt.Values<typeof poolFields>, "retry">
}

export const readHubSettings = Effect.fnUntraced(function* (
  input: unknown,
  defaultName: string
): Effect.fn.Return<HubSettings, InvalidConfig> {
  const { servers, sharedServers, userCallbacks, permit, capacity, maxProcesses, listTimeout, ...ofPools } =
    yield* Opt.read(SUBJECT, fields, input)
  const { name, perPrincipal, ...rest } = ofPools
  const ask = Predicate.isFunction(servers) ? (servers as AskServers) : undefined
  if (sharedServers && !ask)
    return yield* Opt.invalid(SUBJECT, "sharedServers", "left out unless servers is a function")
  if (rest.retain && !rest.pooling) return yield* Opt.invalid(SUBJECT, "retain", "0 when pooling is false")
  const user = yield* Opt.read(SUBJECT, callbackFields, userCallbacks, "userCallbacks.")
  yield* Opt.read(SUBJECT, handlerFields, rest.handlers, "handlers.")
  yield* Opt.read(SUBJECT, handlerFields, user.handlers, "userCallbacks.handlers.")
  return {
    name: name ?? defaultName,
    poolPrefix: name === undefined ? "" : `${name}/`,
    operatorEntries: ask ? (sharedServers ?? {}) : (servers as Entries),
    askServers: ask,
    permit,
    capacity,
    maxProcesses,
    listTimeout,
    perPrincipal: yield* Opt.read(SUBJECT, perPrincipalFields, perPrincipal, "perPrincipal."),
    callbacks: { operator: Struct.pick(rest, CALLBACKS), user },
    defaults: Struct.omit(rest, CALLBACKS)
  }
})
