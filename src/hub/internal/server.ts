/** Reads one entry, and says which pool it means. */
import { createHash } from "node:crypto"
import { Predicate, Record, Result, Struct } from "effect"
import { perPrincipalFields } from "../../client/internal/settings.ts"
import { InvalidConfig } from "../../core/Errors.ts"
import * as Opt from "../../core/internal/options.ts"
import { Endpoint } from "../../transport/Endpoint.ts"
import type { Connector } from "../../transport/internal/channel.ts"
import { EndpointValue } from "../../transport/internal/endpointValue.ts"
import type { Entry } from "../Entry.ts"
import { type Names, namesOf } from "./names.ts"
import { dataFields, type Owner, SUBJECT } from "./settings.ts"

/** An entry that has been checked. */
export interface Server extends Names {
  readonly owner: Owner
  /** As it was given, for callbacks. */
  readonly entry: Entry
  readonly endpoint: Endpoint
  readonly allow: ReadonlyArray<string> | undefined
  readonly deny: ReadonlyArray<string>
  readonly idempotent: ReadonlyArray<string>
  /** Only the options that the entry sets. */
  readonly pool: Partial<Opt.Values<typeof dataFields>>
  /** Of its owner, name and content. It is the same in every process. */
  readonly digest: string
  /** Equal exactly for entries that may share a pool: `digest`, and the objects in its endpoint. */
  readonly key: string
}

const MAX_NAME = 1024
const MAX_CONTENT = 1024 * 1024

/** What a user's entry may set. */
export const LIMITS = [
  "capacity",
  "perPrincipal",
  "maxConcurrency",
  "maxConcurrencyPerSession",
  "maxWaiters",
  "maxMessageSize",
  "maxListPages",
  "acquireTimeout",
  "openTimeout",
  "requestTimeout",
  "totalTimeout",
  "drainTimeout",
  "idleTimeToLive",
  "maxLifetime",
  "evictAfter",
  "retain"
] as const

const poolFieldsOf = { operator: dataFields, user: Struct.pick(dataFields, LIMITS) }

/** These are checked by `Endpoint`. */
const unchecked = Opt.optional(Opt.field<never>("given", () => true))

const common = {
  allow: Opt.optional(Opt.texts),
  deny: Opt.withDefault(Opt.texts, []),
  idempotent: Opt.withDefault(Opt.texts, []),
  pool: Opt.withDefault(Opt.field<Readonly<Record<string, unknown>>>("an object", Predicate.isObject), {})
}
const commandFields = { command: Opt.text, args: unchecked, env: unchecked, cwd: unchecked, ...common }
const urlFields = {
  url: Opt.field<string>("a URL", () => true),
  type: Opt.optional(Opt.oneOf("sse")),
  headers: unchecked,
  ...common
}
const endpointFields = { endpoint: EndpointValue.field, ...common }

type Read = Opt.Values<typeof common> & { readonly endpoint: Endpoint }

const readMembers = (subject: string, entry: unknown): Result.Result<Read, InvalidConfig> => {
  const given = Predicate.isObject(entry) ? entry : {}
  if (given.command !== undefined) {
    return Result.map(Opt.parse(subject, commandFields, given), ({ command, args, env, cwd, ...rest }) => ({
      ...rest,
      endpoint: Endpoint.stdio(command, args, { env, cwd })
    }))
  }
  if (given.url !== undefined) {
    return Result.map(Opt.parse(subject, urlFields, given), ({ url, type, headers, ...rest }) => ({
      ...rest,
      endpoint: type ? Endpoint.sse(url, { headers }) : Endpoint.http(url, { headers, fallback: "sse" })
    }))
  }
  if (given.endpoint !== undefined) {
    return Result.map(Opt.parse(subject, endpointFields, given), (rest) => ({
      ...rest,
      endpoint: given.endpoint as Endpoint
    }))
  }
  const message = `${subject}: an entry must be an object with a command, a url or an endpoint.`
  return Result.fail(new InvalidConfig({ reason: "missing", option: "url", message }))
}

const connectorOf = (subject: string, endpoint: Endpoint): Result.Result<Connector, InvalidConfig> =>
  Result.flatMap(Opt.parse(subject, { endpoint: EndpointValue.field }, { endpoint }), (read) =>
    Result.mapError(
      read.endpoint,
      ({ reason, option, message }) =>
        new InvalidConfig({ reason, option, message: message.replace(/^[\w.]+/, () => subject) })
    )
  )

const readPool = (
  subject: string,
  owner: Owner,
  kind: Connector["kind"],
  given: Readonly<Record<string, unknown>>
): Result.Result<Server["pool"], InvalidConfig> =>
  Result.gen(function* () {
    const all: Server["pool"] = yield* Opt.parse(subject, poolFieldsOf[owner], given, "pool.")
    const perPrincipal = yield* Opt.parse(subject, perPrincipalFields, all.perPrincipal, "pool.perPrincipal.")
    if (all.retain && kind !== "http") {
      return yield* Result.fail(Opt.invalid(subject, "pool.retain", "0: only Streamable HTTP sessions can be resumed"))
    }
    return Record.filter<string, unknown>({ ...all, perPrincipal }, (_, name) => given[name] !== undefined)
  })

const objectIds = new WeakMap<object, number>()
let objects = 0

const idOf = (object: unknown): number => {
  if (!Predicate.isObjectKeyword(object)) return 0
  if (!objectIds.has(object)) objectIds.set(object, ++objects)
  return objectIds.get(object) as number
}

export const subjectOf = (name: string): string => `${SUBJECT}: the server ${JSON.stringify(name.slice(0, 100))}`

const read = (owner: Owner, name: string, entry: unknown): Result.Result<Server, InvalidConfig> =>
  Result.gen(function* () {
    const subject = subjectOf(name)
    const { endpoint, allow, deny, idempotent, pool: given } = yield* readMembers(subject, entry)
    const { kind, content } = yield* connectorOf(subject, endpoint)
    const pool = yield* readPool(subject, owner, kind, given)
    const [address, ...references] = content
    const text = JSON.stringify([owner, name, address, allow, deny, idempotent, pool])
    if (name.length > MAX_NAME || text.length > MAX_CONTENT) {
      const message = `${subject}: a name may have ${MAX_NAME} characters, and an entry ${MAX_CONTENT}.`
      return yield* Result.fail(new InvalidConfig({ reason: "invalid", option: "", message }))
    }
    const digest = createHash("sha256").update(text).digest("base64url")
    return {
      ...namesOf(name),
      owner,
      entry: { ...(entry as Entry) },
      endpoint,
      allow: allow && [...allow],
      deny: [...deny],
      idempotent: [...idempotent],
      pool,
      digest,
      key: [digest, ...references.map(idOf)].join()
    }
  })

/** A failure's `option` is a path, such as `servers.files.args`. */
export const readServer = (owner: Owner, name: string, entry: unknown): Result.Result<Server, InvalidConfig> =>
  Result.mapError(
    read(owner, name, entry),
    ({ reason, option, message }) =>
      new InvalidConfig({ reason, option: ["servers", name, option].filter(Boolean).join("."), message })
  )
