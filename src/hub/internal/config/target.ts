/** Reads where an entry's server is: a command or an address. What it gives passes the checks of `Endpoint`. */
import { Effect } from "effect"
import { readHeaders } from "../../../protocol/headers.ts"
import { readEnv } from "../../../transport/internal/connectors.ts"
import type { CommandEntry, UrlEntry } from "../../Entry.ts"
import { isAbsent, type Members, mustBe, Repeated, readList, readString, readTexts } from "./data.ts"
import { type Problem, problem, shown } from "./problem.ts"
import type { Sources } from "./sources.ts"
import type { Expand } from "./variables.ts"

/** Gemini, the one client that allows two of these in an entry, prefers `httpUrl`. */
const addressKeys = ["httpUrl", "url", "serverUrl"]

const transportKeys = ["type", "transportType", "transport"]

/** Settings dialogs save a field that was left blank as an empty string. */
const isGiven = (value: unknown): boolean => !isAbsent(value) && value !== ""

export const hasTarget = (members: Members): boolean => ["command", ...addressKeys].some((key) => isGiven(members(key)))

/** A later pair replaces an earlier one of the same name, and one with no value removes it. */
const merge = (pairs: ReadonlyArray<readonly [string, string | undefined]>, fold = (name: string) => name) => {
  const last = new Map(pairs.map((pair) => [fold(pair[0]), pair]))
  return Object.fromEntries([...last.values()].flatMap(([name, value]) => (value === undefined ? [] : [[name, value]])))
}

/** Reads a variable that a Codex setting names. An error leaves the name out, since people paste the token there. */
const variableNamed = (sources: Sources, where: string, name: string): Effect.Effect<string, Problem> => {
  const value = sources.env(name)
  return value === undefined
    ? Effect.fail(problem(`${where} names a variable that is not set`))
    : sources.charge(where, value)
}

const readEnvFile = Effect.fnUntraced(function* (value: unknown, sources: Sources, expand: Expand) {
  if (!isGiven(value)) return []
  const text = yield* sources.file("envFile", yield* expand("envFile", yield* readString("envFile", value)))
  const dotenv = yield* Effect.promise(() => import("dotenv"))
  // The default parser takes quadratic time on a run of blank lines.
  return Object.entries(dotenv.default.parse(text, { fast: true }))
})

const readChildEnv = Effect.fnUntraced(function* (members: Members, sources: Sources, expand: Expand) {
  const expandBare = (where: string, text: string) => expand(where, text, { bare: true })
  const forwarded = yield* Effect.forEach(yield* readList("env_vars", members("env_vars")), (name, index) =>
    Effect.map(variableNamed(sources, `env_vars[${index}]`, name), (value) => [name, value] as const)
  )
  const env = readEnv(
    merge([
      ...forwarded,
      ...(yield* readEnvFile(members("envFile"), sources, expand)),
      ...(yield* readTexts("environment", members("environment"), expandBare)),
      ...(yield* readTexts("env", members("env"), expandBare))
    ])
  )
  return env ?? (yield* problem("env has a name that is empty or has =, or it has a NUL character"))
})

const readCommand = Effect.fnUntraced(function* (members: Members, sources: Sources, expand: Expand) {
  const given = members("command")
  if (typeof given !== "string" && !Array.isArray(given)) return yield* mustBe("command", "text or a list", given)
  const [program = "", ...leading] = typeof given === "string" ? [given] : yield* readList("command", given)
  const command = yield* expand("command", program)
  if (command.trim() === "") return yield* problem("command is empty")

  const env = yield* readChildEnv(members, sources, expand)
  const expandAll = (key: string, items: ReadonlyArray<string>, first: number) =>
    Effect.forEach(items, (item, index) => expand(`${key}[${first + index}]`, item, { keep: env }))
  const args = [
    ...(yield* expandAll("command", leading, 1)),
    ...(yield* expandAll("args", yield* readList("args", members("args")), 0))
  ]
  const cwd = yield* expand("cwd", yield* readString("cwd", members("cwd") ?? ""))
  if ([command, cwd, ...args].some((text) => text.includes("\0"))) {
    return yield* problem("command, args or cwd has a NUL character")
  }
  return {
    command,
    ...(args.length > 0 && { args }),
    ...(Object.keys(env).length > 0 && { env }),
    ...(cwd !== "" && { cwd })
  } satisfies CommandEntry
})

const readRequestHeaders = Effect.fnUntraced(function* (members: Members, sources: Sources, expand: Expand) {
  const expandBare = (where: string, text: string) => expand(where, text, { bare: true })
  const named = (where: string, name: string) => variableNamed(sources, where, name)
  const pairs = [
    ...(yield* readTexts("headers", members("headers"), expandBare)),
    ...(yield* readTexts("http_headers", members("http_headers"), expandBare)),
    ...(yield* readTexts("env_http_headers", members("env_http_headers"), named))
  ]
  const bearer = "bearer_token_env_var"
  if (isGiven(members(bearer))) {
    pairs.push(["Authorization", `Bearer ${yield* named(bearer, yield* readString(bearer, members(bearer)))}`])
  }
  // HTTP can carry this character, so the server would answer 401 to a header that looks right.
  const pasted = pairs.find(([, value]) => value?.includes("\u00a0"))
  if (pasted) return yield* problem(`the header ${shown(pasted[0])} has a no-break space; type a plain one`)
  const headers = merge(pairs, (name) => name.toLowerCase())
  yield* Effect.mapError(Effect.fromResult(readHeaders(headers)), (cause) => problem(`headers: ${cause}`))
  return headers
})

const readAddress = Effect.fnUntraced(function* (key: string, members: Members, sources: Sources, expand: Expand) {
  const says = (pattern: RegExp) =>
    transportKeys.map(members).some((value) => typeof value === "string" && pattern.test(value.trim()))
  const repeated = transportKeys.find((name) => members(name) instanceof Repeated)
  if (repeated) return yield* mustBe(repeated, "text", members(repeated))

  const url = (yield* expand(key, yield* readString(key, members(key)))).trim()
  if (/^wss?:/i.test(url) || says(/^(wss?|websocket)$/i)) return yield* problem("WebSocket is not supported")
  const parsed = URL.parse(url)
  if (parsed?.protocol !== "http:" && parsed?.protocol !== "https:") {
    return yield* problem(`${key} must be a URL that starts with http:// or https://`)
  }
  if (parsed.username || parsed.password) {
    return yield* problem(`${key} has a user name or a password; send an Authorization header instead`)
  }
  const headers = yield* readRequestHeaders(members, sources, expand)
  return {
    url,
    ...(says(/^sse$/i) && { type: "sse" as const }),
    ...(Object.keys(headers).length > 0 && { headers })
  } satisfies UrlEntry
})

export const readTarget = (
  members: Members,
  sources: Sources,
  expand: Expand
): Effect.Effect<CommandEntry | UrlEntry, Problem> => {
  const key = addressKeys.find((name) => isGiven(members(name)))
  if (!isGiven(members("command"))) {
    return key
      ? readAddress(key, members, sources, expand)
      : Effect.fail(problem("the entry has no command and no url"))
  }
  return key
    ? Effect.fail(problem(`the entry has both command and ${key}; remove one`))
    : readCommand(members, sources, expand)
}
