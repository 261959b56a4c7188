import { createHash, randomUUID } from "node:crypto"
import type {
  JSONRPCMessage,
  JSONRPCNotification,
  JSONRPCRequest,
  JSONRPCResponse,
  RequestId
} from "@modelcontextprotocol/server"
import { Effect, Exit, type Fiber, type Tracer } from "effect"
import type { RoundTrip } from "../http/roundTrip.ts"
import type { Backend, InboundRequest } from "./backend.ts"
import { cancelledBy, cutOff, isRequest, progressTokenOf } from "./messages.ts"
import type { Outbox } from "./outbox.ts"

/** Requests that one client may have in flight. */
export const MAX_REQUESTS = 1024

/** How many ids of cancelled or overlapping requests a table remembers. */
const MAX_SPENT_IDS = 64

/** Starts the fiber that answers one request. */
type ForkAnswer = (answer: Effect.Effect<JSONRPCResponse>) => Fiber.Fiber<JSONRPCResponse>

/** The telemetry of one request. */
export interface Measurement {
  readonly span: Tracer.Span | undefined
  readonly end: (response: JSONRPCResponse | undefined) => void
}

interface Entry extends InboundRequest {
  /** The id as the client sent it. That of `message` may be an alias. */
  readonly clientId: RequestId
  readonly outbox: Outbox
  readonly measurement: Measurement | undefined
  fiber: Fiber.Fiber<JSONRPCResponse> | undefined
  /** `shared`: it has overlapped with a request of the same `clientId`. `doubted`: that id was then cancelled. */
  idIs: "own" | "shared" | "doubted"
}

/** An id may be as long as a body, so only its digest is kept. */
const spentKey = (id: RequestId): string => createHash("sha256").update(JSON.stringify(id)).digest("base64url")

/**
 * One client's requests in flight, and the way back to that client. Each request ends exactly once: it is answered,
 * cancelled or cut off. Its fiber does not outlast it.
 *
 * Some clients give overlapping POSTs one id. A backend never sees that: it is given an alias for an id under which a
 * handler may still be running, and the response gets the client's id back.
 */
export class RequestTable {
  private readonly fork: ForkAnswer
  private readonly measure: ((request: JSONRPCRequest) => Measurement) | undefined
  /** By the id that the backend knows. */
  private readonly entries = new Map<RequestId, Entry>()
  /** Ids that need an alias though no entry has them, oldest first. A cancelled handler may go on sending progress. */
  private spentIds: Set<string> | undefined
  /** Tasks that answered requests have left running, and what to do after the last. */
  private tasks = 0
  private onTasksEnded: (() => void) | undefined
  /** Carries the messages that relate to no request. */
  private standalone: Outbox | undefined

  constructor(fork: ForkAnswer, measure?: (request: JSONRPCRequest) => Measurement) {
    this.fork = fork
    this.measure = measure
  }

  /** The requests in flight, but for subscriptions, and the tasks. */
  get calls(): number {
    return (
      [...this.entries.values()].filter(({ message }) => message.method !== "subscriptions/listen").length + this.tasks
    )
  }

  /** `id` is the one that the backend knows. */
  get(id: RequestId | undefined): InboundRequest | undefined {
    return this.entries.get(id as RequestId)
  }

  /** Why these requests must not be dispatched, if there is a reason. Within a batch, only ids tell the responses apart. */
  conflictOf(requests: ReadonlyArray<JSONRPCRequest>): "too many" | "duplicate id" | undefined {
    if (this.entries.size + requests.length > MAX_REQUESTS) return "too many"
    const hasDuplicate = requests.length > 1 && new Set(requests.map(({ id }) => id)).size < requests.length
    return hasDuplicate ? "duplicate id" : undefined
  }

  /** Hands messages to the backend, in order. Each request among them ends in `outbox`. Check `conflictOf` first. */
  dispatch(backend: Backend, messages: ReadonlyArray<JSONRPCMessage>, outbox: Outbox, http?: RoundTrip): void {
    // All are entered before any starts, so that a handler which closes the session cuts off the rest of its batch.
    const entries = messages.map((message) => (isRequest(message) ? this.enter(message, outbox, http) : undefined))
    // Cancellations go first, so that a request which its own batch cancels never starts.
    for (const message of messages)
      if (cancelledBy(message) !== undefined) this.takeCancellation(backend, message, http)
    for (const [at, message] of messages.entries()) {
      if (isRequest(message)) this.start(backend, entries[at])
      else if (cancelledBy(message) === undefined) backend.accept?.(message, http)
    }
  }

  /** Ends a request with no response. `id` is the one that the backend knows. */
  cancel(id: RequestId | undefined): void {
    this.end(this.entries.get(id as RequestId), undefined)
  }

  /** Counts a task that outlives its request, until the result is called. */
  beginTask(): () => void {
    this.tasks++
    return () => --this.tasks === 0 && this.onTasksEnded?.()
  }

  /** Calls `action` once no task is running: at once, if none is. */
  afterTasks(action: () => void): void {
    if (this.tasks === 0) action()
    else this.onTasksEnded = action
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
    if (relatedId === undefined && this.isAmbiguousProgress(message)) return
    const outbox = relatedId === undefined ? this.standalone : this.entries.get(relatedId)?.outbox
    if (outbox || !isRequest(message)) return outbox?.send(message)
    const [only] = relatedId === undefined && this.entries.size === 1 ? this.entries.values() : []
    if (!only) throw new Error("The client has no stream open on which to be asked.")
    return only.send(message)
  }

  /** Whether this is progress whose token more than one request in flight has given. */
  private isAmbiguousProgress(message: JSONRPCMessage): boolean {
    const token = progressTokenOf(message)
    if (token === undefined) return false
    return [...this.entries.values()].filter((entry) => entry.message.params?._meta?.progressToken === token).length > 1
  }

  private withClientId(id: RequestId | undefined): Array<Entry> {
    return [...this.entries.values()].filter(({ clientId }) => clientId === id)
  }

  private enter(request: JSONRPCRequest, outbox: Outbox, http: RoundTrip | undefined): Entry {
    const { id: clientId } = request
    const needsAlias = this.entries.has(clientId) || this.spentIds?.has(spentKey(clientId))
    const measurement = this.measure?.(request)
    const entry: Entry = {
      message: needsAlias ? { ...request, id: randomUUID() } : request,
      http,
      span: measurement?.span,
      send: (related) => (this.has(entry) ? outbox.send(related) : undefined),
      closeStream: outbox.closeStream,
      retryableError: undefined,
      clientId,
      outbox,
      measurement,
      fiber: undefined,
      idIs: "own"
    }
    this.entries.set(entry.message.id, entry)
    if (!needsAlias) return entry
    this.spend(entry)
    const namesakes = this.withClientId(clientId)
    if (namesakes.length > 1) for (const other of namesakes) if (other.idIs === "own") other.idIs = "shared"
    return entry
  }

  /** Only a POST has a stream of its own. On a single pipe, an alias would keep nothing apart. */
  private spend({ clientId, http }: Entry): void {
    if (!http) return
    this.spentIds ??= new Set()
    this.spentIds.add(spentKey(clientId))
    const [oldest] = this.spentIds
    if (oldest !== undefined && this.spentIds.size > MAX_SPENT_IDS) this.spentIds.delete(oldest)
  }

  /** The cancellation of a shared id may be meant for either request, so it ends only one whose POST is dropped too. */
  private takeCancellation(backend: Backend, cancellation: JSONRPCMessage, http: RoundTrip | undefined): void {
    const { params } = cancellation as JSONRPCNotification
    for (const entry of this.withClientId(cancelledBy(cancellation))) {
      const cancel = (): void => {
        if (!this.has(entry)) return
        backend.accept?.({ ...cancellation, params: { ...params, requestId: entry.message.id } }, http)
        this.spend(entry)
        this.end(entry, undefined)
      }
      if (entry.idIs === "own") cancel()
      if (entry.idIs !== "shared") continue
      entry.idIs = "doubted"
      const connection = entry.http?.connection ?? entry.http
      connection?.onGone(cancel)
    }
  }

  private start(backend: Backend, entry: Entry | undefined): void {
    if (!entry || !this.has(entry)) return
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
    const isAliased = response && entry.message.id !== entry.clientId
    entry.outbox.end(isAliased ? { ...response, id: entry.clientId } : response, entry.retryableError)
  }

  /** A client may reuse the id of a request that has ended. */
  private has(entry: Entry): boolean {
    return this.entries.get(entry.message.id) === entry
  }
}
