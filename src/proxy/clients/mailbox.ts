/** The way to a client for what belongs to none of its requests. */
import type { JSONRPCMessage } from "@modelcontextprotocol/server"
import type { Effect } from "effect"
import { jsonLength } from "../../protocol/json.ts"
import { Code, type Params, type RpcError } from "../../protocol/messages.ts"
import { Questions } from "../../relay/questions.ts"
import type { InboundRequest } from "../../server/internal/backend/backend.ts"
import { errorResponse, isRequest } from "../../server/internal/backend/messages.ts"
import type { RequestTable } from "../../server/internal/backend/requestTable.ts"
import { trySend } from "./client.ts"

/** How much may wait for a client that has no stream open. Past it, the oldest messages are lost. */
const MAX_HELD_BYTES = 256 * 1024

const UNREACHABLE: RpcError = { code: Code.internalError, message: "The question could not be sent to the client" }

/**
 * A message goes on the client's own stream, or else with one of its requests, or else waits. It must be able to wait:
 * a server may ask for roots at once, before the client has so much as the answer to its handshake.
 */
export class Mailbox {
  private readonly requests: RequestTable
  /** The requests in flight that may carry other messages. */
  private carriers: Set<InboundRequest> | undefined
  private held: Array<{ readonly message: JSONRPCMessage; readonly size: number }> | undefined
  private heldBytes = 0
  private questions: Questions | undefined
  private isOpen = false

  constructor(requests: RequestTable) {
    this.requests = requests
  }

  /** The client's handshake is over. Sends what has waited, if there is a way now. */
  open(): void {
    this.isOpen = true
    if (this.requests.isListening) this.release(() => true)
  }

  /** Lets the request carry other messages until `leave`. A question that has waited goes with it. */
  enter(request: InboundRequest): void {
    this.carriers ??= new Set()
    this.carriers.add(request)
    if (this.held && this.isOpen) this.release(isRequest)
  }

  leave(request: InboundRequest): void {
    if (this.carriers?.delete(request) && this.carriers.size === 0) this.carriers = undefined
  }

  /** With `about`, the message goes with that request if it is still in flight. */
  send(message: JSONRPCMessage, about?: InboundRequest): void {
    const { requests, carriers } = this
    const [any] = requests.isListening ? [] : (carriers ?? [])
    const carrier = about && carriers?.has(about) ? about : any
    if (!this.isOpen || !(carrier || requests.isListening)) this.hold(message)
    else if (!trySend(carrier ?? requests, message)) this.drop(message)
  }

  ask(method: string, params: Params | undefined, about?: InboundRequest): Effect.Effect<Params, RpcError> {
    this.questions ??= new Questions()
    const route = { send: (message: JSONRPCMessage) => this.send(message, about) }
    return this.questions.ask(route, method, params) as Effect.Effect<Params, RpcError>
  }

  takeAnswer(...answer: Parameters<Questions["answer"]>): void {
    this.questions?.answer(...answer)
  }

  /** Forgets what waits, since the sessions that it came from have closed. */
  clear(): void {
    this.held = undefined
    this.heldBytes = 0
  }

  private hold(message: JSONRPCMessage): void {
    const size = jsonLength(message)
    if (size > MAX_HELD_BYTES) {
      this.drop(message)
      return
    }
    this.held ??= []
    this.held.push({ message, size })
    this.heldBytes += size
    while (this.heldBytes > MAX_HELD_BYTES) {
      const oldest = this.held.shift() as (typeof this.held)[number]
      this.heldBytes -= oldest.size
      this.drop(oldest.message)
    }
  }

  private release(isDue: (message: JSONRPCMessage) => boolean): void {
    const { held = [] } = this
    this.clear()
    for (const { message } of held) {
      if (isDue(message)) this.send(message)
      else this.hold(message)
    }
  }

  /** The server must not wait for the answer to a question that was never put. */
  private drop(message: JSONRPCMessage): void {
    if (!isRequest(message)) return
    const refusal = errorResponse(message.id, UNREACHABLE)
    // Later, since the question may be in the middle of being asked.
    queueMicrotask(() => this.takeAnswer(refusal))
  }
}
