/** What the client needs of a transport. Callbacks stop at this edge: everything above it is an effect. */
import { type Clock, type Effect, Result, type Scope } from "effect"
import type { Dispatcher } from "undici"
import type { Timers } from "../../core/internal/timers.ts"
import type { HeaderMap } from "../../protocol/headers.ts"
import type { Inbound, Reply, RpcError } from "../../protocol/messages.ts"
import type { Cookie } from "./http/cookies.ts"

export interface ChildExit {
  readonly code: number | null
  readonly signal: string | null
  readonly stderr: string
}

export interface HttpError {
  readonly _tag: "HttpError"
  readonly status: number
  readonly body: string
  readonly retryAfter?: string | undefined
  readonly challenge?: string | undefined
}

/** What went wrong in the transport. `judge` says what that means for the call and the session. */
export type Fault =
  | HttpError
  | { readonly _tag: "RpcError"; readonly error: RpcError }
  | { readonly _tag: "Unsent"; readonly detail: string }
  | { readonly _tag: "Unspawned"; readonly detail: string }
  | { readonly _tag: "Redirected"; readonly status: number }
  /** The endpoint's address or transport is wrong. `detail` says what to change, and quotes nothing of the server's. */
  | { readonly _tag: "Misdirected"; readonly detail: string; readonly status?: number }
  /** `isHeadless`: not even a status arrived, which is also how a TCP proxy fails whose server is down. */
  | { readonly _tag: "Cut"; readonly detail: string; readonly isHeadless?: boolean }
  | { readonly _tag: "Silent"; readonly millis: number; readonly sent: boolean }
  | { readonly _tag: "Malformed"; readonly detail: string }
  | { readonly _tag: "Oversized"; readonly limit: number }
  /** The child or the event stream that was the session has ended. */
  | { readonly _tag: "Ended"; readonly sent: boolean; readonly exit?: ChildExit | undefined }
  /** The pool closed the session while the request was pending. */
  | { readonly _tag: "Closed"; readonly sent: boolean; readonly shutdown: boolean }

export const ENDED_EARLY: Fault = { _tag: "Cut", detail: "the stream ended before the result" }

export type RequestResult = Result.Result<unknown, Fault>

/** One request. The transport calls `settle` at most once, and never after it was abandoned. */
export interface OutgoingRequest {
  /** The `idKey` of its id. */
  readonly id: string
  readonly body: string
  readonly headers: HeaderMap
  /** Set by the transport: true from when the request is written. */
  sent: boolean
  /** Set by the transport while it waits on after a cut or a stray error: the fault to report if the wait is given up. */
  setback?: Fault | undefined
  readonly isHandshake?: boolean
  /** The POST has ended with no result, which may follow on the GET stream. `isDoubtful`: or the server has failed. */
  awaitOnGetStream?(isDoubtful: boolean): void
  /** The server has refused `headers` for a resume. They are replaced in the background, if there are newer ones. */
  renewHeaders?(refusal: HttpError): void
  /** A message that the server sent as part of its answer to this request. */
  onMessage(message: Inbound): void
  settle(outcome: RequestResult): void
}

/** Stops waiting for an answer, and frees the socket. */
export type Abandon = () => void

/** What lets another channel, in any process, go on in an HTTP session. */
export interface Resumable {
  readonly sessionId: string
  readonly cookies: ReadonlyArray<Cookie>
}

export interface Channel {
  sessionId: string | undefined
  readonly cookies: ReadonlyArray<Cookie>
  /** Set after the handshake. */
  revision: string | undefined
  /** With the `fallback` option: opens an HTTP+SSE channel at the same URL, in this channel's scope. */
  openFallback?: Effect.Effect<Channel, Fault>
  request(outgoing: OutgoingRequest): Abandon
  /** Sends a notification or a reply. */
  send(body: string, headers: HeaderMap): Effect.Effect<void, Fault>
  /**
   * Holds the stream of unsolicited messages until it ends, and calls `onOpen` once the server has accepted it. Gives the
   * delay that the server asked for, if any.
   */
  listen?(headers: HeaderMap, onOpen: () => void): Effect.Effect<number | undefined, Fault>
  /** Whether the server answers at all, to a request that names no session. */
  isServerUp?(headers: HeaderMap): Effect.Effect<boolean>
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
  /** A reply that came outside its own request's stream. Says whether a request was waiting for it. */
  onReply?(reply: Reply): boolean
  /** The session has ended by itself. */
  onEnd(fault: Fault): void
}

type Protocol = "auto" | "legacy" | "modern"

export type OpenChannel = (input: ChannelInput) => Effect.Effect<Channel, Fault, Scope.Scope>

/** An endpoint whose options have been checked. */
export interface Connector {
  readonly kind: "http" | "sse" | "stdio"
  /** The host or the command. */
  readonly name: string
  readonly url?: URL
  readonly dispatcher?: Dispatcher | undefined
  readonly headers: HeaderMap
  /** The values in its query or its environment, where keys are often put. */
  readonly secrets: ReadonlyArray<string>
  /** Those of them that look like credentials, where a value may as well be a folder or a link. */
  readonly likelySecrets?: ReadonlyArray<string>
  readonly protocol: Protocol
  readonly listen: boolean
  /** Its address and options as text, and the objects among them. Equal exactly for equal endpoints. It holds secrets. */
  readonly content: readonly [text: string, ...objects: ReadonlyArray<unknown>]
  /** Sets up what the sessions of one pool share, such as sockets. */
  readonly start: (parts: TransportParts) => Effect.Effect<OpenChannel, never, Scope.Scope>
}

export interface TransportParts {
  /** The pool's. */
  readonly name: string
  readonly clock: Clock.Clock
  readonly timers: Timers
  readonly maxMessageSize: number
}

export const resultOf = (reply: Reply): RequestResult =>
  reply.kind === "result" ? Result.succeed(reply.result) : Result.fail({ _tag: "RpcError", error: reply.error })
