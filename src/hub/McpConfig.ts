import { homedir } from "node:os"
import { dirname, resolve } from "node:path"
import { fileURLToPath } from "node:url"
import { Effect } from "effect"
import { InvalidConfig } from "../core/Errors.ts"
import * as Opt from "../core/internal/options.ts"
import type { CommandEntry, UrlEntry } from "./Entry.ts"
import { readText } from "./internal/config/files.ts"
import { formatOf, parseText } from "./internal/config/formats.ts"
import { MAX_CONFIG_BYTES, MIB } from "./internal/config/limits.ts"
import { describe, type Problem, problem } from "./internal/config/problem.ts"
import { readServers } from "./internal/config/servers.ts"
import { contextFields, makeSources } from "./internal/config/sources.ts"

/** What a config file holds. */
export interface McpConfig {
  /** The entries by name, as a hub's `servers` takes them. */
  readonly servers: Readonly<Record<string, CommandEntry | UrlEntry>>
  /** The entries that are turned off or cannot be used. */
  readonly skipped: ReadonlyArray<McpConfig.Skipped>
}

export declare namespace McpConfig {
  interface Skipped {
    readonly name: string
    /** Names the member or the variable at fault, and quotes no value. */
    readonly reason: string
  }

  /** What variables stand for. The defaults are those of `read`; `parse` has none. */
  interface Context {
    /** For `${V}` and its other forms. It replaces the default, `process.env`. */
    readonly env?: Readonly<Record<string, string | undefined>> | undefined
    /** For `${input:id}`. */
    readonly inputs?: Readonly<Record<string, string | undefined>> | undefined
    /** For `${userHome}`. Default: the home folder of the process's user. */
    readonly home?: string | undefined
    /** For `${workspaceFolder}`. Default: the working directory. */
    readonly workspaceFolder?: string | undefined
  }
}

const toInvalidConfig = (subject: string, option: string) => (cause: Problem) =>
  new InvalidConfig({
    reason: cause.missing ? "missing" : "invalid",
    option,
    message: `${subject}: ${describe(cause)}.`
  })

/** A container's user may have no home, and a working directory may be deleted. Only entries that need them suffer. */
const ifAvailable = (get: () => string): Effect.Effect<string | undefined> =>
  Effect.orElseSucceed(Effect.try(get), () => undefined)

const read = Effect.fnUntraced(function* (path: string | URL, context?: McpConfig.Context) {
  const file = yield* Effect.try({
    try: () => resolve(typeof path === "string" ? path : fileURLToPath(path)),
    catch: () => Opt.invalid("McpConfig.read", "path", "a path or a file: URL")
  })
  const given = yield* Opt.read("McpConfig.read", contextFields, context, "context.")
  const filled = {
    env: given.env ?? process.env,
    inputs: given.inputs,
    home: given.home ?? (yield* ifAvailable(homedir)),
    workspaceFolder: given.workspaceFolder ?? (yield* ifAvailable(() => process.cwd()))
  }
  const format = formatOf(file)
  return yield* readText(file, MAX_CONFIG_BYTES).pipe(
    Effect.flatMap((text) => parseText(format, text)),
    // Codex, whose files are TOML, expands nothing.
    Effect.flatMap((root) => readServers(root, makeSources(filled, dirname(file)), format !== "toml")),
    Effect.mapError(toInvalidConfig(file, "path"))
  )
})

const parseString = (text: string): Effect.Effect<unknown, Problem> =>
  Buffer.byteLength(text) > MAX_CONFIG_BYTES
    ? Effect.fail(problem(`the text is larger than ${MAX_CONFIG_BYTES / MIB} MiB`))
    : parseText("json", text.replace(/^\uFEFF/, ""))

const parse = Effect.fnUntraced(function* (config: string | object, context?: McpConfig.Context) {
  const given = yield* Opt.read("McpConfig.parse", contextFields, context, "context.")
  return yield* (typeof config === "string" ? parseString(config) : Effect.succeed(config)).pipe(
    Effect.flatMap((root) => readServers(root, makeSources(given), true)),
    Effect.mapError(toInvalidConfig("McpConfig.parse", "config"))
  )
})

/**
 * Reads the config files of MCP clients, such as Claude, Cursor, VS Code and Codex. A bad entry is skipped, and only a
 * config that cannot be read at all fails.
 *
 * ```ts
 * import { Effect } from "effect"
 * import { McpConfig } from "mcp-sessions/hub"
 *
 * export const names = Effect.map(McpConfig.read("mcp.json"), ({ servers }) => Object.keys(servers))
 * ```
 */
export const McpConfig: {
  /** Reads JSON with comments, `.toml`, `.yaml` or `.yml`. The file may use any variable or file, so it must be trusted. */
  readonly read: (path: string | URL, context?: McpConfig.Context) => Effect.Effect<McpConfig, InvalidConfig>
  /** Takes JSON text, or parsed data. It touches neither the environment nor the disk, so a user's text is safe. */
  readonly parse: (config: string | object, context?: McpConfig.Context) => Effect.Effect<McpConfig, InvalidConfig>
} = { read, parse }
