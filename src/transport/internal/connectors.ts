/** Checks an endpoint's options, and ties it to its transport. */
import { Effect, Option, Predicate, Result } from "effect"
import type { Dispatcher } from "undici"
import type { InvalidConfig } from "../../core/Errors.ts"
import * as Opt from "../../core/internal/options.ts"
import { readHeaders, reveal } from "../../protocol/headers.ts"
import type { Connector } from "./channel.ts"
import { openHttpSse } from "./http/httpSse.ts"
import { openWire } from "./http/route.ts"
import { openWithSseFallback } from "./http/sseFallback.ts"
import { StreamableHttp } from "./http/streamableHttp.ts"
import type { Wire } from "./http/wire.ts"
import { likelySecretsIn } from "./secrets.ts"
import { openStdio } from "./stdio/stdio.ts"

export type CheckedConnector = Result.Result<Connector, InvalidConfig>

const sorted = (record: Readonly<Record<string, string>>): unknown =>
  Object.entries(record).sort(([a], [b]) => (a < b ? -1 : 1))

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
const httpFields = {
  ...sseFields,
  listen: Opt.withDefault(Opt.boolean, true),
  protocol,
  fallback: Opt.optional(Opt.oneOf("sse"))
}

const readUrl = (subject: string, input: unknown): Result.Result<URL, InvalidConfig> => {
  const text = String(reveal(input))
  const url = URL.parse(text)
  if (url?.username || url?.password) {
    return Result.fail(Opt.invalid(subject, "url", "free of a user name and password; send an authorization header"))
  }
  if (url?.protocol === "http:" || url?.protocol === "https:") return Result.succeed(url)
  const shown = text.replace(/[?#].*/s, "").replace(/[^/]*@/s, "")
  return Result.fail(Opt.invalid(subject, "url", `an http or https URL, not ${JSON.stringify(shown.slice(0, 200))}`))
}

/** `wire` takes the place of sockets. */
export const httpConnector = (
  kind: "http" | "sse",
  address: unknown,
  options: unknown,
  wire?: Wire
): CheckedConnector =>
  Result.gen(function* () {
    const subject = `Endpoint.${kind}`
    const url = yield* readUrl(subject, address)
    const { dispatcher, listen, protocol, fallback, ...given } =
      kind === "http"
        ? yield* Opt.parse(subject, httpFields, options)
        : {
            ...(yield* Opt.parse(subject, sseFields, options)),
            listen: false,
            protocol: "legacy" as const,
            fallback: undefined
          }
    if (fallback && protocol === "modern") {
      return yield* Result.fail(Opt.invalid(subject, "fallback", 'left out when protocol is "modern"'))
    }
    const headers = yield* Result.mapError(readHeaders(given.headers), (problem) =>
      Opt.invalid(subject, "headers", `valid: ${problem}`)
    )
    const start: Connector["start"] = Effect.fnUntraced(function* (parts) {
      const sockets = wire ?? (yield* openWire(url.origin, dispatcher, parts))
      const target = { ...parts, url, path: url.pathname + url.search, wire: sockets }
      if (fallback) return (input) => openWithSseFallback(target, input)
      return (input) =>
        kind === "http" ? Effect.sync(() => new StreamableHttp(target, input)) : openHttpSse(target, input)
    })
    const content = [
      JSON.stringify([kind, url, sorted(headers), listen, protocol, fallback]),
      dispatcher,
      wire
    ] as const
    const secrets = [...url.searchParams.values()]
    return { kind, name: url.host, url, dispatcher, headers, secrets, listen, protocol, content, start }
  })

const stdioFields = {
  cwd: Opt.optional(Opt.text),
  env: Opt.withDefault(
    { expected: "an object of strings", read: (input) => Option.fromUndefinedOr(readEnv(input)) },
    {}
  ),
  protocol
}

export const stdioConnector = (command: unknown, args: unknown, options: unknown): CheckedConnector =>
  Result.gen(function* () {
    const line = yield* Opt.parse("Endpoint.stdio", { command: Opt.text, args: Opt.texts }, { command, args })
    const { cwd, env, protocol } = yield* Opt.parse("Endpoint.stdio", stdioFields, options)
    const child = { command: line.command, args: [...line.args], cwd, env }
    return {
      kind: "stdio",
      name: child.command,
      headers: {},
      secrets: Object.values(env),
      likelySecrets: likelySecretsIn(env),
      protocol,
      listen: true,
      content: [JSON.stringify(["stdio", line, cwd, sorted(env), protocol])],
      start: (parts) => Effect.succeed((input) => openStdio(parts, child, input))
    } satisfies Connector
  })
