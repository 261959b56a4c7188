/** TARGET: a URL, a config file, or a command. */
import { Effect, Result } from "effect"
import { Argument, type Command, Flag } from "effect/cli"
import which from "which"
import type { InvalidConfig } from "../../core/Errors.ts"
import type { ToolRules } from "../../hub/internal/toolRules.ts"
import { readHeaders } from "../../protocol/headers.ts"
import { type ConfigEntry, ONLY_SERVER, type ServerSettings, type Target } from "../../proxy/settings.ts"
import { makeLoginCredentials } from "./credentials.ts"
import { type UsageError, usage } from "./failures.ts"
import { type Address, duration, optional, repeated } from "./flags.ts"
import { isStartedBy, leadsTo, withAncestors, withoutSelf } from "./recursion.ts"

export const targetFlags = {
  words: Argument.String("TARGET").pipe(
    Argument.withDescription("A URL, or --config FILE, or -- COMMAND ARGS…"),
    Argument.variadic()
  ),
  config: optional(Flag.String("config"), "FILE", "The servers of an MCP client's config file, in place of TARGET"),
  header: repeated("header", '"K: V"', `A header for the server. A \${V} in it is read from the environment`),
  env: repeated("env", "K[=V]", "A variable for the command. A bare K takes the value that it has here"),
  allow: repeated("allow", "TOOL", "Only these tools. * stands for any text"),
  deny: repeated("deny", "TOOL", "Not these tools, whatever --allow says"),
  timeout: optional(duration("timeout"), "DURATION", "How long the server may be silent during a call (default: 60s)")
}

type TargetFlags = Command.Command.Config.Infer<typeof targetFlags>

/** Only `proxy` has `--listen`. */
type AnyFlags = TargetFlags & { readonly listen?: Address | undefined }

type Reading<A> = Effect.Effect<A, UsageError>

const isWindows = process.platform === "win32"

const TWO_TARGETS = "There are two targets. Give a URL, or --config, or a command."

const unset = (flag: string, name: string): UsageError =>
  usage(`${flag} needs the variable ${name}, which is not set. Set it in the environment of mcp-sessions.`)

const readHeader = (line: string): Reading<readonly [string, string]> => {
  const [, name, value] = /^([^:]+):(.*)$/s.exec(line) ?? []
  if (name === undefined || value === undefined) return Effect.fail(usage('--header must look like "Name: value".'))
  const variables = /\$\{(\w+)\}/g
  const missing = [...value.matchAll(variables)].find(([, each = ""]) => process.env[each] === undefined)?.[1]
  if (missing !== undefined) return Effect.fail(unset("--header", missing))
  return Effect.succeed([name.trim(), value.replace(variables, (_, each) => process.env[each] as string).trim()])
}

const readVariable = (text: string): Reading<readonly [string, string]> => {
  const [, name, value = process.env[text]] = /^([^=]+)(?:=(.*))?$/s.exec(text) ?? []
  if (name === undefined) return Effect.fail(usage("--env must look like NAME=value, or NAME."))
  return value === undefined ? Effect.fail(unset("--env", name)) : Effect.succeed([name, value])
}

const readUrl = Effect.fnUntraced(function* (
  url: string,
  { header, env }: TargetFlags
): Effect.fn.Return<ConfigEntry, UsageError> {
  if (env.length > 0) return yield* usage("--env is for a command. To send something to a URL, use --header.")
  const parsed = URL.parse(url)
  if (!parsed) return yield* usage("TARGET is not a valid URL. Give one such as http://127.0.0.1:8000/mcp.")
  if (parsed.username || parsed.password) {
    return yield* usage('The URL has a user name or password. Send it with --header "Authorization: …" instead.')
  }
  const given = yield* Effect.forEach(header, readHeader)
  if (new Set(given.map(([name]) => name)).size < given.length)
    return yield* usage("--header names a header twice. Give it once.")
  const headers = readHeaders(Object.fromEntries(given))
  if (Result.isFailure(headers)) return yield* usage(`--header is refused: ${headers.failure}.`)
  return { url, headers: headers.success }
})

const readCommand = Effect.fnUntraced(function* ({
  words,
  header,
  env
}: TargetFlags): Effect.fn.Return<ConfigEntry, UsageError> {
  const [command = "", ...args] = words
  if (header.length > 0) return yield* usage("--header is for a URL. To give a command something, use --env.")
  const variables = Object.fromEntries(yield* Effect.forEach(env, readVariable))
  // Checked now, since a proxy starts its server only for its first client.
  const [, path] = Object.entries(variables).find(([name]) => (isWindows ? name.toUpperCase() : name) === "PATH") ?? []
  if (which.sync(command, { nothrow: true, ...(path && { path }) }) === null) {
    // What follows a space may be a secret.
    const [program = ""] = command.split(/\s/, 1)
    return yield* usage(
      program === command
        ? `The command ${JSON.stringify(command)} was not found, or cannot be run. Install it, or give its full path.`
        : `${JSON.stringify(`${program} …`)} is one word, and no program has that name. Leave the quotes off, so that each argument is a word.`
    )
  }
  return { command, args, env: variables }
})

export const readConfig = Effect.fnUntraced(function* (
  file: string,
  listen: Address | undefined
): Effect.fn.Return<Target, InvalidConfig> {
  // Imported here, so that a proxy for one server starts without the parsers.
  const { McpConfig } = yield* Effect.promise(() => import("../../hub/McpConfig.ts"))
  return withAncestors(withoutSelf({ ...(yield* McpConfig.read(file)), isMerged: true }, file, listen), file)
})

const readTarget = Effect.fnUntraced(function* (flags: AnyFlags): Effect.fn.Return<Target, UsageError> {
  const { words, config, header, env, listen } = flags
  const [first] = words
  if (config !== undefined) {
    if (first !== undefined) return yield* usage(TWO_TARGETS)
    if (header.length + env.length > 0) {
      return yield* usage("--header and --env would go to every server of --config. Put them in their entries instead.")
    }
    if (isStartedBy(config)) {
      return yield* usage(
        "A server of this config file starts mcp-sessions on the same file, which would never end. Give the proxy a file of its own."
      )
    }
    return yield* Effect.mapError(readConfig(config, listen), ({ message }) =>
      usage(`${message} Correct it, or give another --config.`)
    )
  }
  if (first === undefined) return yield* usage("There is no target. Give a URL, or --config FILE, or -- COMMAND ARGS…")
  const isUrl = /^https?:/i.test(first)
  if (isUrl && words.length > 1) return yield* usage(TWO_TARGETS)
  if (!isUrl && !process.argv.includes("--")) {
    if (/^[^:]*\.(jsonc?|toml|ya?ml)$/i.test(first.replace(/^[a-z]:/i, "")))
      return yield* usage("TARGET is not a URL. Put --config before a config file.")
    // PowerShell takes a bare -- for itself when it runs npm's .ps1 shim.
    const hint = isWindows ? " In PowerShell, write it in quotes: '--'." : ""
    return yield* usage(
      `TARGET is not a URL. Begin a URL with http:// or https://, and put -- before a command.${hint}`
    )
  }
  const entry = yield* isUrl ? readUrl(first, flags) : readCommand(flags)
  if (listen && leadsTo(entry, listen)) {
    return yield* usage(
      "TARGET is the address of --listen, so the proxy would call itself. Give --listen another port."
    )
  }
  return withAncestors({ servers: { [ONLY_SERVER]: entry }, skipped: [], isMerged: false })
})

/** What every command that has a target tells its hub. */
export const readServerSettings = Effect.fnUntraced(function* (
  flags: AnyFlags,
  idempotent: ToolRules["idempotent"] = []
): Effect.fn.Return<ServerSettings, UsageError> {
  const { allow, deny, timeout } = flags
  const rules = { allow: allow.length > 0 ? allow : undefined, deny, idempotent }
  return { target: yield* readTarget(flags), credentials: yield* makeLoginCredentials, rules, timeout }
})
