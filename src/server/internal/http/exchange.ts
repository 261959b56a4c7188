import type { Effect } from "effect"
import type { SessionHost } from "../../SessionHost.ts"
import type { Refusal } from "./refusal.ts"

export type ResponseHeaders = Readonly<Record<string, string>>

export type Mount = SessionHost.RequestOptions

/** A reader that falls this far behind a stream is disconnected. */
export const MAX_UNREAD_BYTES = 16 * 1024 * 1024

/**
 * One HTTP request and its response, over Node's objects or the web's. It is answered once, by `reply` or `open`.
 * Nothing throws when the client has gone.
 */
export interface Exchange {
  readonly method: string
  /** Names are in lower case. */
  readonly headers: Readonly<Record<string, string | undefined>>
  readonly mount: Mount
  readonly isAnswered: boolean
  /** Sent with whatever the answer turns out to be. */
  extraHeaders: ResponseHeaders | undefined
  /** The request, for users' code. Its body cannot be relied on. */
  request(): Request
  text(limit: number): Effect.Effect<string, Refusal>
  reply(status: number, headers: ResponseHeaders, body?: string): void
  open(status: number, headers: ResponseHeaders): void
  write(chunk: string | Uint8Array): void
  end(): void
  /** Calls the one listener when the client leaves before the end, or at once if it has left. */
  onGone(listener: () => void): void
}
