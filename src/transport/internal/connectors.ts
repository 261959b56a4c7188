/** Checks an endpoint's options, and ties it to its transport. */
import { Effect, Option, Predicate, Result, type Scope } from "effect"
import type { Dispatcher } from "undici"
import type { InvalidConfig } from "../../core/Errors.ts"
import * as Opt from "../../core/internal/options.ts"
import { readHeaders, reveal } from "../../protocol/headers.ts"
import type { Endpoint } from "../Endpoint.ts"
import type { Connector, Environment } from "./channel.ts"
import { openHttpSse } from "./httpSse.ts"
import { openStdio } from "./stdio.ts"
import { StreamableHttp } from "./streamableHttp.ts"
import { overDispatcher, overSockets, type Wire } from "./wire.ts"

export type Connect = (environment: Environment) => Effect.Effect<Connector, InvalidConfig, Scope.Scope>

const connects = new WeakMap<object, Connect>()

export const makeEndpoint = (transport: Endpoint["transport"], connect: Connect): Endpoint => {
  const endpoint = Object.freeze({ transport }) as Endpoint
  connects.set(endpoint, connect)
  return endpoint
}

export const endpointField: Opt.Field<Connect> = {
  expected: "made by Endpoint.http, Endpoint.sse or Endpoint.stdio",
  read: (input) => Option.fromUndefinedOr(connects.get(input as object))
}

/** Variables for a child, or `undefined` if they are not all strings that a process can be given. */
export const readEnv = (input: unknown): Record<string, string> | undefined => {
  if (!Predicate.isObject(input)) return undefined
  const entries = Object.entries(input).flatMap(([name, value]) => (value === undefined ? [] : [[name, reveal(value)]]))
  const valid = entries.every(
    ([name, value]) => typeof value === "string" && /^[^=\0]+$/.test(String(name)) && !value.includes("\0")
  )
  return valid ? Object.fromEntries(entries) : undefined
}

const protocol = Opt.withDefault(Opt.oneOf("auto", "legacy", "modern"), "auto")
const sseFields = {
  headers: Opt.optional(Opt.field<unknown>("an object", Predicate.isObject)),
  dispatcher: Opt.optional(
    Opt.field<Dispatcher>("an undici Dispatcher", (input) => Predicate.hasProperty(input, "dispatch"))
  )
}
const httpFields = { ...sseFields, listen: Opt.withDefault(Opt.boolean, true), protocol }

const readUrl = (subject: string, input: unknown): Effect.Effect<URL, InvalidConfig> => {
  const text = String(reveal(input))
  const url = URL.parse(text)
  if (url?.username || url?.password) {
    return Effect.fail(Opt.invalid(subject, "url", "free of a user name and password; send an authorization header"))
  }
  if (url?.protocol === "http:" || url?.protocol === "https:") return Effect.succeed(url)
  const shown = text.replace(/[?#].*/s, "").replace(/[^/]*@/s, "")
  return Effect.fail(Opt.invalid(subject, "url", `an http or https URL, not ${JSON.stringify(shown.slice(0, 200))}`))
}

/** `wire` takes the place of sockets. */
export const connectHttp = (kind: "http" | "sse", address: unknown, options: unknown, wire?: Wire): Connect =>
  Effect.fnUntraced(function* (environment) {
    const subject = `Endpoint.${kind}`
    const url = yield* readUrl(subject, address)
    const settings =
      kind === "http"
        ? yield* Opt.read(subject, httpFields, options)
        : { ...(yield* Opt.read(subject, sseFields, options)), listen: false, protocol: "legacy" as const }
    const headers = readHeaders(settings.headers)
    if (Result.isFailure(headers)) return yield* Opt.invalid(subject, "headers", `valid: ${headers.failure}`)
    const { dispatcher } = settings
    const site = {
      ...environment,
      url,
      path: url.pathname + url.search,
      wire: wire ?? (dispatcher ? overDispatcher(dispatcher, url.origin) : yield* overSockets(url.origin))
    }
    return {
      ...settings,
      kind,
      name: url.host,
      url,
      headers: headers.success,
      secrets: [...url.searchParams.values()],
      open: (input) => (kind === "http" ? Effect.sync(() => new StreamableHttp(site, input)) : openHttpSse(site, input))
    }
  })

const stdioFields = {
  cwd: Opt.optional(Opt.text),
  env: Opt.withDefault(
    { expected: "an object of strings", read: (input) => Option.fromUndefinedOr(readEnv(input)) },
    {}
  ),
  protocol
}

export const connectStdio = (command: unknown, args: unknown, options: unknown): Connect =>
  Effect.fnUntraced(function* (environment) {
    const line = yield* Opt.read("Endpoint.stdio", { command: Opt.text, args: Opt.texts }, { command, args })
    const settings = yield* Opt.read("Endpoint.stdio", stdioFields, options)
    return {
      kind: "stdio",
      name: line.command,
      headers: {},
      secrets: Object.values(settings.env),
      protocol: settings.protocol,
      listen: true,
      open: (input) => openStdio(environment, { ...line, ...settings }, input)
    }
  })
