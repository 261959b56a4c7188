/** What a proxy is told. The command has checked all of it. Durations are milliseconds, and absent ones the pool's. */
import type { Effect } from "effect"
import type { CommandEntry, UrlEntry } from "../hub/Entry.ts"
import type { ToolRules } from "../hub/internal/toolRules.ts"
import type { McpConfig } from "../hub/McpConfig.ts"
import type { HeaderMap } from "../protocol/headers.ts"

export type ConfigEntry = CommandEntry | UrlEntry

/** The name of a target that is one server. It begins the pool's messages, so it must not tell the address. */
export const ONLY_SERVER = "server"

export interface Target extends McpConfig {
  /** Whether the servers are merged, as a config file's are even if it has one. Otherwise there is `ONLY_SERVER`. */
  readonly isMerged: boolean
}

/** Where the proxy's own credentials for a server come from, beside the headers of its entry. */
export interface OwnCredentials {
  readonly headers: (entry: UrlEntry) => Effect.Effect<HeaderMap>
  /** After a 401 for the `refused` headers. The message of its failure tells the user what to do. */
  readonly renew: (entry: UrlEntry, refused: HeaderMap) => Effect.Effect<HeaderMap, { readonly message: string }>
}

export interface ServerSettings {
  readonly target: Target
  readonly credentials: OwnCredentials
  /** They hold for every server, on top of those of its entry. */
  readonly rules: ToolRules
  /** A server that is down is reported at once, and not waited for. A `timeout` then limits a child's start too. */
  readonly failsFast?: boolean
  readonly maxSessions?: number | undefined
  readonly idle?: number | undefined
  readonly evictAfter?: number | undefined
  readonly timeout?: number | undefined
}

export interface ProxySettings extends ServerSettings {
  /** With `stdio` there is one client, so nothing that a server says can be another's. */
  readonly front: "stdio" | "http"
  readonly mode: "session" | "shared"
  readonly onLost: "replace" | "fail"
  /** As the host's option. */
  readonly replay: boolean
  /** In lower case. */
  readonly forwardHeaders: ReadonlyArray<string>
  /** What every HTTP request must bear. */
  readonly token: string | undefined
  readonly allowedHosts: ReadonlyArray<string> | undefined
  readonly allowedOrigins: ReadonlyArray<string> | undefined
}

/** Whether the operator has given the server a token. It is then sent in place of a login's, or a client's. */
export const hasOwnAuthorization = (entry: ConfigEntry): boolean =>
  "url" in entry && Object.keys(entry.headers ?? {}).some((name) => /^authorization$/i.test(name))

/** For people to tell servers apart. A query or an argument may be a secret, so it has neither. */
export const addressOf = (entry: ConfigEntry): string => {
  if ("command" in entry) return entry.command
  const { origin, pathname } = new URL(entry.url)
  return origin + pathname
}
