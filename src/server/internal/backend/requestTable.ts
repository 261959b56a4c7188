import type { JSONRPCMessage, JSONRPCRequest, JSONRPCResponse, RequestId } from "@modelcontextprotocol/server"
import { Effect, Exit, type Fiber, type Tracer } from "effect"
import type { RoundTrip } from "../http/roundTrip.ts"
import type { Backend, InboundRequest } from "./backend.ts"
import { cancelledBy, cutOff, isRequest } from "./messages.ts"
import type { Outbox } from "./outbox.ts"

/** Requests that one client may have in flight. */
export const MAX_REQUESTS = 1024

/** Starts the fiber that answers one request. */
export type ForkAnswer = (answer: Effect.Effect<JSONRPCResponse>) => Fiber.Fiber<JSONRPCResponse>

/** The telemetry of one request. */
export interface Measurement {
  readonly span: Tracer.Span | undefined
  readonly end: (response: JSONRPCResponse | undefined) => void
}

interface Entry extends InboundRequest {
  readonly outbox: Outbox
  readonly measurement: Measurement | undefined
  fiber: Fiber.Fiber<JSONRPCResponse> | undefined
}

/**
 * One client's requests in flight, and the way back to that client. Each request ends exactly once: it is answered,
 * cancelled or cut off. Its fiber does not outlast it.
 */
export class RequestTable {
  private readonly fork: ForkAnswer
  private readonly measure: ((request: JSONRPCRequest) => Measurement) | undefined
  private readonly entries = new Map<RequestId, Entry>()
  /** Carries the messages that relate to no request. */
  private standalone: Outbox | undefined

  constructor(fork: ForkAnswer, measure?: (request: JSONRPCRequest) => Measurement) {
    this.fork = fork
    this.measure = measure
  }

  get(id: RequestId | undefined): InboundRequest | undefined {
    return this.entries.get(id as RequestId)
  }

  /** Why these requests must not be dispatched, if there is a reason. */
  conflictOf(requests: ReadonlyArray<JSONRPCRequest>): "too many" | "duplicate id" | undefined {
    if (this.entries.size + requests.length > MAX_REQUESTS) return "too many"
    const isDuplicate = ({ id }: JSONRPCRequest, at: number): boolean =>
      this.entries.has(id) || requests.findIndex((other) => other.id === id) < at
    return requests.some(isDuplicate) ? "duplicate id" : undefined
  }

  /** Hands messages to the backend, in order. Each request among them ends in `outbox`. Check `conflictOf` first. */
  dispatch(backend: Backend, messages: ReadonlyArray<JSONRPCMessage>, outbox: Outbox, http?: RoundTrip): void {
    // All are entered before any starts, so that a handler which closes the session cuts off the rest of its batch.
    for (const message of messages) if (isRequest(message)) this.enter(message, outbox, http)
    // A request that its own batch cancels never starts.
    if (messages.length > 1) for (const message of messages) this.cancel(cancelledBy(message))
    for (const message of messages) {
      if (isRequest(message)) {
        this.start(backend, this.entries.get(message.id))
      } else {
        backend.accept?.(message, http)
        this.cancel(cancelledBy(message))
      }
    }
  }

  /** Ends a request with no response. */
  cancel(id: RequestId | undefined): void {
    this.end(this.entries.get(id as RequestId), undefined)
  }

  /** Answers every request in flight with an error, and ends the standalone outbox. */
  cutOff(reason: string): void {
    for (const [id, entry] of [...this.entries]) this.end(entry, cutOff(id, reason))
    this.stopListening()
  }

  get isListening(): boolean {
    return this.standalone !== undefined
  }

  /** Makes `outbox` the standalone one. */
  listen(outbox: Outbox): void {
    this.standalone = outbox
  }

  stopListening(): void {
    const { standalone } = this
    this.standalone = undefined
    standalone?.end()
  }

  /**
   * Sends a notification or a question, with the request that it relates to or else on the standalone outbox. With no
   * way to the client, a notification is dropped. A question then throws, since it would otherwise wait for its timeout.
   */
  send(message: JSONRPCMessage, relatedId?: RequestId): void | Promise<void> {
    const outbox = relatedId === undefined ? this.standalone : this.entries.get(relatedId)?.outbox
    if (outbox || !isRequest(message)) return outbox?.send(message)
    const [only] = relatedId === undefined && this.entries.size === 1 ? this.entries.values() : []
    if (!only) throw new Error("The client has no stream open on which to be asked.")
    return only.send(message)
  }

  private enter(message: JSONRPCRequest, outbox: Outbox, http: RoundTrip | undefined): void {
    const measurement = this.measure?.(message)
    const send: Outbox["send"] = (related) => (this.has(entry) ? outbox.send(related) : undefined)
    const span = measurement?.span
    const entry: Entry = { message, http, span, send, retryableError: undefined, outbox, measurement, fiber: undefined }
    this.entries.set(message.id, entry)
  }

  private start(backend: Backend, entry: Entry | undefined): void {
    if (!entry) return
    entry.fiber = this.fork(Effect.suspend(() => backend.answer(entry)))
    if (!this.has(entry)) entry.fiber.interruptUnsafe()
    entry.fiber.addObserver((exit) => {
      if (Exit.isSuccess(exit)) this.end(entry, exit.value)
      else this.end(entry, cutOff(entry.message.id, Exit.hasDies(exit) ? "defect" : "shutdown"))
    })
  }

  private end(entry: Entry | undefined, response: JSONRPCResponse | undefined): void {
    if (!entry || !this.has(entry)) return
    this.entries.delete(entry.message.id)
    entry.fiber?.interruptUnsafe()
    entry.measurement?.end(response)
    entry.outbox.end(response, entry.retryableError)
  }

  /** A client may reuse the id of a request that has ended. */
  private has(entry: Entry): boolean {
    return this.entries.get(entry.message.id) === entry
  }
}
