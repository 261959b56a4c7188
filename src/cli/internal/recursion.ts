/** Keeps a proxy from being its own server, which would start processes or open sessions without end. */
import { createHash } from "node:crypto"
import { realpathSync } from "node:fs"
import { basename, resolve } from "node:path"
import { Result } from "effect"
import type { ConfigEntry, Target } from "../../proxy/settings.ts"
import { isLoopback } from "../../server/internal/http/httpServer.ts"
import type { Address } from "./flags.ts"

/** A digest for each config file whose servers this process descends from. It passes through `npx`, shells and scripts. */
const ANCESTORS = "MCP_SESSIONS_ANCESTORS"

const ancestors = process.env[ANCESTORS]?.split(",").filter(Boolean) ?? []

const digestOf = (file: string): string => {
  const path = Result.getOrElse(
    Result.try(() => realpathSync(file)),
    () => resolve(file)
  )
  return createHash("sha256").update(path).digest("hex").slice(0, 16)
}

/** Whether a server of this file has started this process. */
export const isStartedBy = (file: string): boolean => ancestors.includes(digestOf(file))

/** Lets each child know which config files it descends from. `file` is the target's, if it has one. */
export const withAncestors = (target: Target, file?: string): Target => {
  const digests = file === undefined ? ancestors : [...ancestors, digestOf(file)]
  if (digests.length === 0) return target
  const marked = (entry: ConfigEntry): ConfigEntry =>
    "command" in entry ? { ...entry, env: { ...entry.env, [ANCESTORS]: digests.join(",") } } : entry
  return {
    ...target,
    servers: Object.fromEntries(Object.entries(target.servers).map(([name, each]) => [name, marked(each)]))
  }
}

/**
 * Whether the entry runs `mcp-sessions` itself on this file. Behind `ssh` or `docker` the same path is another file, and
 * other wrappers are caught later, by `isStartedBy`.
 */
const servesFile = (entry: ConfigEntry, file: string): boolean => {
  if (!("command" in entry) || !/^mcp-sessions(\.cmd)?$/i.test(basename(entry.command))) return false
  const words = (entry.args ?? []).flatMap((word) =>
    word.startsWith("--config=") ? ["--config", word.slice(9)] : word
  )
  const at = words.findIndex((word) => word === "--config" || word === "--")
  const named = words[at] === "--config" ? words[at + 1] : undefined
  return named !== undefined && digestOf(resolve(entry.cwd ?? "", named)) === digestOf(file)
}

/** Whether the entry's URL leads to a proxy that listens there. */
export const leadsTo = (entry: ConfigEntry, { host, port }: Address): boolean => {
  const url = "url" in entry ? URL.parse(entry.url) : null
  if (!url || Number(url.port || (url.protocol === "https:" ? 443 : 80)) !== port) return false
  const [name, own] = [url.hostname.replace(/^\[|\]$/g, ""), host.toLowerCase()]
  if (own === "0.0.0.0" || own === "::") return name === own || isLoopback(name)
  const isLocalhost = (each: string): boolean => ["localhost", "127.0.0.1", "::1"].includes(each)
  return name === own || ([name, own].includes("localhost") && isLocalhost(name) && isLocalhost(own))
}

/** Skips the entries of a config file that name the proxy itself. */
export const withoutSelf = (target: Target, file: string, listen: Address | undefined): Target => {
  const reasonFor = (entry: ConfigEntry): string | undefined => {
    if (servesFile(entry, file)) return "it starts mcp-sessions on this same file. Give the proxy a file of its own"
    return listen && leadsTo(entry, listen)
      ? "its URL is this proxy's own. Give the proxy a file of its own"
      : undefined
  }
  const judged = Object.entries(target.servers).map(([name, entry]) => ({ name, entry, reason: reasonFor(entry) }))
  return {
    ...target,
    servers: Object.fromEntries(judged.flatMap(({ name, entry, reason }) => (reason ? [] : [[name, entry]]))),
    skipped: [...target.skipped, ...judged.flatMap(({ name, reason }) => (reason ? [{ name, reason }] : []))]
  }
}
