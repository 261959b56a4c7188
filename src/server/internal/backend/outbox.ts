import type { JSONRPCMessage, JSONRPCResponse } from "@modelcontextprotocol/server"
import type { HostError } from "../../HostError.ts"

/** The way back to a client, between a request and its socket. The requests of one batch share an outbox. */
export interface Outbox {
  /** Sends progress, a question or another notification. A sender that is given a promise waits for it. */
  send(message: JSONRPCMessage): void | Promise<void>
  /**
   * Ends one request: with its response, or with none if it was cancelled. It never throws. With a `retryableError` the
   * handler has done nothing, so an outbox that can tell the client to retry may do that instead.
   */
  end(response?: JSONRPCResponse, retryableError?: HostError): void
  /** Ends the connection and not the requests. Present only if the client can come back for the rest. */
  readonly closeStream?: (() => void) | undefined
}
