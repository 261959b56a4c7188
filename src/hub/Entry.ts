/** One server of a hub, as plain data. Users know these types as `SessionHub.Entry` and `SessionHub.Servers`. */
import type { SessionPool } from "../client/SessionPool.ts"
import type { Endpoint } from "../transport/Endpoint.ts"

/** The pool's options that are data. `capacity` and `maxConcurrency` bound this one server, within the hub's own. */
type PoolOptions = Omit<
  SessionPool.Options,
  | "endpoint"
  | "name"
  | "retry"
  | "headers"
  | "meta"
  | "env"
  | "onOpen"
  | "onUnauthorized"
  | "authProvider"
  | "handlers"
  | "onNotification"
>

/** The lists are of the server's own tool names, in which `*` stands for any text. */
interface Common {
  /** Only these tools can be listed and called. Default: all. */
  readonly allow?: ReadonlyArray<string> | undefined
  /** These cannot, whatever `allow` says. */
  readonly deny?: ReadonlyArray<string> | undefined
  /** These may be repeated when their outcome is unknown. */
  readonly idempotent?: ReadonlyArray<string> | undefined
  readonly pool?: PoolOptions | undefined
}

export interface CommandEntry extends Common {
  readonly command: string
  readonly args?: ReadonlyArray<string> | undefined
  readonly env?: Endpoint.Env | undefined
  readonly cwd?: string | undefined
}

export interface UrlEntry extends Common {
  readonly url: string
  /** Without it: Streamable HTTP, and HTTP+SSE if the server turns out to speak that. */
  readonly type?: "sse" | undefined
  readonly headers?: Endpoint.Headers | undefined
}

interface EndpointEntry extends Common {
  readonly endpoint: Endpoint
}

export type Entry = CommandEntry | UrlEntry | EndpointEntry

/** Entries by name. A name is any text. */
export type Servers = Readonly<Record<string, Entry>>
