import type { JSONRPCMessage, JSONRPCRequest, JSONRPCResponse } from "@modelcontextprotocol/server"
import type { Effect, Tracer } from "effect"
import type { HostError } from "../../HostError.ts"
import type { HttpRefusal } from "../http/refusal.ts"
import type { RoundTrip } from "../http/roundTrip.ts"
import type { Outbox } from "./outbox.ts"

/** A client's request, while it is in flight. */
export interface InboundRequest {
  /** No other request in flight has its id, which may be an alias of the client's. */
  readonly message: JSONRPCRequest
  /** The HTTP request that carried it, if one did. */
  readonly http: RoundTrip | undefined
  readonly span: Tracer.Span | undefined
  /** Sends a message that relates to this request. Once the request has ended, the message is dropped. */
  readonly send: Outbox["send"]
  readonly closeStream?: Outbox["closeStream"]
  /** A backend sets this if it turned the request away, for a transient reason, before the handler did anything. */
  retryableError: HostError | undefined
}

/**
 * Takes the messages of one session or one stateless request. A `RequestTable` calls it, and also carries the messages
 * that relate to no request (`RequestTable.send`).
 */
export interface Backend {
  /** Runs in a fiber of its own, which is interrupted when the client cancels or the session closes. */
  answer(request: InboundRequest): Effect.Effect<JSONRPCResponse>
  /** Takes a notification, or the client's answer to a question. */
  accept?(message: JSONRPCMessage, http: RoundTrip | undefined): void
  /**
   * Runs before the messages of a POST are handed over. It may refuse the POST, or answer it through `http`, as
   * it must one of revision 2026-07-28 that has no `messages`, such as a subscription.
   */
  precheck?(http: RoundTrip, messages: ReadonlyArray<JSONRPCMessage>): Effect.Effect<void, HttpRefusal>
  /** The client has opened its stream for the messages that relate to no request. */
  onListening?(): void
  /** It may answer with a status of its own after a while, so a stream for replay is not begun before its first message. */
  readonly maySetStatus?: boolean
  /** It keeps what it needs in the session's record, so a session that is loaded again needs no handshake replayed. */
  readonly restoresItself?: boolean
  /** The values that it accepts in the `MCP-Protocol-Version` header of a session. Default: those of the SDK. */
  readonly revisions?: ReadonlyArray<string> | undefined
}
