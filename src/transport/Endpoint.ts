import type { Redacted } from "effect"
import type { Dispatcher } from "undici"
import { type CheckedConnector, httpConnector, stdioConnector } from "./internal/connectors.ts"
import { EndpointValue } from "./internal/endpointValue.ts"

declare const TypeId: unique symbol

/**
 * Where a pool's server is, and how to reach it. A bad option fails the construction of the pool that it is given to.
 *
 * It is a value, fit to be a key: two are `Equal` exactly when their transport, address and options are, a `Redacted`
 * by its content and a `dispatcher` by reference. Printing one shows no secret.
 *
 * ```ts
 * import { Redacted } from "effect"
 * import { Endpoint } from "mcp-sessions"
 *
 * export const remote = Endpoint.http("https://example.com/mcp", { headers: { "x-api-key": Redacted.make("key") } })
 * export const local = Endpoint.stdio("node", ["server.js"])
 * ```
 */
export interface Endpoint {
  readonly [TypeId]: typeof TypeId
  readonly transport: "http" | "sse" | "stdio"
}

export declare namespace Endpoint {
  /** The case of a name does not matter. */
  type Headers = Readonly<Record<string, string | Redacted.Redacted<string>>>

  type Env = Readonly<Record<string, string | Redacted.Redacted<string> | undefined>>

  /** `auto` takes a session where the server offers one, and otherwise the newest revision that it speaks. */
  type Protocol = "auto" | "legacy" | "modern"

  interface SseOptions {
    /** Sent with every request. */
    readonly headers?: Headers | undefined
    /** An undici dispatcher, for a proxy or TLS settings. The pool does not close it. */
    readonly dispatcher?: Dispatcher | undefined
  }

  interface HttpOptions extends SseOptions {
    /** Hold the GET stream and answer pings. Turn it off for servers that scale to zero. Default: true. */
    readonly listen?: boolean | undefined
    /** Default: `"auto"`. */
    readonly protocol?: Protocol | undefined
    /** Use HTTP+SSE if the handshake's POST gets 404 or 405, and a GET gives an `endpoint` event. Default: none. */
    readonly fallback?: "sse" | undefined
  }

  interface StdioOptions {
    readonly cwd?: string | undefined
    /** Added to a minimal environment (`PATH`, `HOME` and the like). The child inherits nothing else. */
    readonly env?: Env | undefined
    /** Default: `"auto"`. */
    readonly protocol?: Protocol | undefined
  }
}

/** @internal */
export const makeEndpoint = (transport: Endpoint["transport"], connector: CheckedConnector): Endpoint =>
  Object.freeze(new EndpointValue(transport, connector)) as unknown as Endpoint

export const Endpoint = {
  /** Streamable HTTP. */
  http: (url: string | URL, options?: Endpoint.HttpOptions): Endpoint =>
    makeEndpoint("http", httpConnector("http", url, options)),

  /** The older HTTP+SSE transport. */
  sse: (url: string | URL, options?: Endpoint.SseOptions): Endpoint =>
    makeEndpoint("sse", httpConnector("sse", url, options)),

  /** A child process for each session. No shell reads the command or its arguments. */
  stdio: (command: string, args: ReadonlyArray<string> = [], options?: Endpoint.StdioOptions): Endpoint =>
    makeEndpoint("stdio", stdioConnector(command, args, options))
} as const
