import type { AuthInfo } from "@modelcontextprotocol/server"
import type { Effect } from "effect"
import type { HeaderMap } from "../../../protocol/headers.ts"
import type { HttpRefusal } from "./refusal.ts"

/** A reader that falls this far behind a stream is disconnected. That takes senders which do not wait for it. */
export const MAX_UNREAD_BYTES = 16 * 1024 * 1024

/** What the application that mounts the host knows of a request: `SessionHost.RequestOptions`. */
export interface Mount {
  readonly principal?: string | undefined
  readonly authInfo?: AuthInfo | undefined
  readonly parsedBody?: unknown
}

/**
 * One HTTP request and its response, over Node's objects or the web's. It is answered once, by `reply` or `open`.
 * Nothing throws when the client has gone.
 */
export interface RoundTrip {
  readonly method: string
  /** Names are in lower case. */
  readonly headers: Readonly<Record<string, string | undefined>>
  /** Without the query, and from the root wherever the host is mounted. */
  readonly path: string
  /** The `auth` option adds the `authInfo` of the request's token. */
  mount: Mount
  readonly isAnswered: boolean
  /** Sent with whatever the answer turns out to be. */
  corsHeaders: HeaderMap | undefined
  /** The request, for users' code. Its body may have been read already. */
  request(): Request
  text(limit: number): Effect.Effect<string, HttpRefusal>
  /** Sends a whole response. If one has begun already, it ends that one instead. */
  reply(status: number, headers: HeaderMap, body?: string): void
  /** Begins a response whose body follows by `write` and `end`. */
  open(status: number, headers: HeaderMap): void
  /** Disconnects a reader that is more than `limit` bytes behind. A promise asks the sender to wait for the reader. */
  write(chunk: string | Uint8Array, limit?: number): Promise<void> | undefined
  end(): void
  /** Calls `listener` when the client leaves before the end of the response, or at once if it has left. */
  onGone(listener: () => void): void
  /** For a call that outlives its connection, whose `onGone` tells only of a cancellation: that connection. */
  readonly connection?: RoundTrip
  /** With replay: call it before turning a request away with a status, if none of its tool has run. Its key is then free. */
  reportUnrun?(): void
}
