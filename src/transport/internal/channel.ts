/** What the client needs of a transport. Callbacks stop at this edge: everything above it is an effect. */
import { type Effect, Result, type Scope } from "effect"
import type { Dispatcher } from "undici"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { Timers } from "../../core/internal/timers.ts"
import type { HeaderMap } from "../../protocol/headers.ts"
import type { Inbound, Reply, RpcError } from "../../protocol/messages.ts"
import type { Cookie } from "./cookies.ts"

export interface ChildExit {
  readonly code: number | null
  readonly signal: string | null
  readonly stderr: string
}

export interface Refused {
  readonly _tag: "Refused"
  readonly status: number
  readonly body: string
  readonly retryAfter?: string | undefined
  readonly challenge?: string | undefined
}

/** What the wire did, with no verdict: `judge` gives that. */
export type Fault =
  | Refused
  | { readonly _tag: "Rejected"; readonly error: RpcError }
  | { readonly _tag: "Unsent"; readonly detail: string }
  | { readonly _tag: "Unspawned"; readonly detail: string }
  | { readonly _tag: "Redirected"; readonly status: number }
  | { readonly _tag: "Cut"; readonly detail: string }
  | { readonly _tag: "Silent"; readonly millis: number; readonly sent: boolean }
  | { readonly _tag: "Malformed"; readonly detail: string }
  | { readonly _tag: "Oversized"; readonly limit: number }
  /** The child or the event stream that was the session has ended. */
  | { readonly _tag: "Ended"; readonly sent: boolean; readonly exit?: ChildExit | undefined }
  /** We closed the session under the request. */
  | { readonly _tag: "Closed"; readonly sent: boolean; readonly shutdown: boolean }

export type Outcome = Result.Result<unknown, Fault>

/** One request. The transport calls `settle` at most once, and never after it was abandoned. */
export interface Outgoing {
  readonly id: string
  readonly body: string
  readonly headers: HeaderMap
  /** Kept by the transport: true from when the request is written. */
  sent: boolean
  /** A message that the server sent as part of its answer to this request. */
  onMessage(message: Inbound): void
  settle(outcome: Outcome): void
}

/** Stops waiting for an answer, and frees the socket. */
export type Abandon = () => void

/** What lets another channel, in any process, go on in an HTTP session. */
export interface Resumable {
  readonly sessionId: string
  readonly cookies: ReadonlyArray<Cookie>
}

export interface Channel {
  readonly sessionId: string | undefined
  readonly cookies: ReadonlyArray<Cookie>
  /** Set after the handshake. */
  revision: string | undefined
  request(outgoing: Outgoing): Abandon
  /** Sends a notification or a reply. */
  send(body: string, headers: HeaderMap): Effect.Effect<void, Fault>
  /** Holds the stream of unsolicited messages until it ends. Gives the delay that the server asked for, if any. */
  listen?(headers: HeaderMap): Effect.Effect<number | undefined, Fault>
  /** Ends the session on the server, where closing the channel does not. */
  terminate?(headers: HeaderMap): Effect.Effect<void, Fault>
}

export interface ChannelInput {
  readonly headers: HeaderMap
  readonly env: Readonly<Record<string, string>>
  readonly resume: Resumable | undefined
  readonly receiver: Receiver
}

export interface Receiver {
  /** A message that belongs to no request, as far as the transport can tell. */
  onMessage(message: Inbound): void
  /** The session has ended by itself. */
  onEnd(fault: Fault): void
}

export type Protocol = "auto" | "legacy" | "modern"

/** An endpoint whose options have been checked, with the sockets that its sessions share. */
export interface Connector {
  readonly kind: "http" | "sse" | "stdio"
  /** The host or the command. */
  readonly name: string
  readonly url?: URL
  readonly dispatcher?: Dispatcher | undefined
  readonly headers: HeaderMap
  /** The values in its query or its environment, where keys are often put. */
  readonly secrets: ReadonlyArray<string>
  readonly protocol: Protocol
  readonly listen: boolean
  readonly open: (input: ChannelInput) => Effect.Effect<Channel, Fault, Scope.Scope>
}

export interface Environment {
  readonly supervisor: Supervisor
  readonly timers: Timers
  readonly maxMessageSize: number
}

export const outcomeOf = (reply: Reply): Outcome =>
  reply.kind === "result" ? Result.succeed(reply.result) : Result.fail({ _tag: "Rejected", error: reply.error })
