import { randomUUID } from "node:crypto"
import type { ClientCapabilities, ListRootsResult } from "@modelcontextprotocol/client"
import type { JSONRPCMessage, JSONRPCResponse } from "@modelcontextprotocol/server"
import { Effect, type Fiber } from "effect"
import { IsUnattended } from "../client/internal/call/recover.ts"
import { standIns } from "../client/internal/connection/serverRequests.ts"
import type { Session } from "../client/Session.ts"
import type { HeaderMap } from "../protocol/headers.ts"
import type { Message } from "../protocol/messages.ts"
import type { Backend } from "../server/internal/backend/backend.ts"
import { cancelledBy, isRequest, isResponse } from "../server/internal/backend/messages.ts"
import type { Outbox } from "../server/internal/backend/outbox.ts"
import { RequestTable } from "../server/internal/backend/requestTable.ts"
import { forward } from "./forward.ts"
import { asMessage, relayNotifications } from "./notifications.ts"
import { Questions } from "./questions.ts"

const ROOTS_CHANGED = "notifications/roots/list_changed"
/** How long a client has to name its roots, when it is asked between calls. */
const ROOTS_TIMEOUT = 60_000

/** Starts a fiber in the pool's runtime. */
export type Fork = <A>(effect: Effect.Effect<A>) => Fiber.Fiber<A>

/** What one message goes to. An application may take a new handle for each. */
export interface Destination {
  readonly session: Session
  /** From `relayedCapabilities`. */
  readonly capabilities: ClientCapabilities
  readonly headers?: HeaderMap | undefined
}

/** Serves one MCP client from a pool's `Session`. `session.fetch` and `transport()` only carry its messages. */
export class Relay {
  private readonly requests: RequestTable
  /** Where notifications go. */
  private listener: Outbox | undefined
  private readonly fork: Fork
  private readonly questions = new Questions()
  private readonly withNotifications = relayNotifications((notification) =>
    this.listener?.send(asMessage(notification))
  )
  /** Two clients that were given one session id may each have a request of the same id. Its cancellation reaches neither. */
  private readonly ambiguous = new WeakSet<object>()

  /** A server may ask for roots between calls. The last client that declared them and used the session is asked. */
  private readonly betweenCalls: Session.Handlers = {
    roots: ({ params }) =>
      this.listener
        ? (Effect.timeout(this.questions.ask(this.listener, "roots/list", params), ROOTS_TIMEOUT) as Effect.Effect<
            ListRootsResult,
            unknown
          >)
        : Effect.fail("The client no longer listens.")
  }

  constructor(fork: Fork) {
    this.fork = fork
    // Through this closure a request in flight keeps the relay from being collected.
    this.requests = new RequestTable((answer) => this.fork(answer))
  }

  /** A request ends in `outbox`. Gives the function that cancels it. */
  receive(destination: Destination, given: Message, outbox: Outbox): () => void {
    const { kind: _kind, ...rest } = given
    const message = { jsonrpc: "2.0", ...rest } as JSONRPCMessage
    const cancelled = this.requests.get(cancelledBy(message))
    if (cancelled && this.ambiguous.has(cancelled)) return () => {}
    if (cancelled) this.questions.withdrawAll(cancelled)
    const id = isRequest(message) ? message.id : undefined
    const duplicate = this.requests.get(id)
    if (duplicate) {
      this.ambiguous.add(duplicate)
      const end: Outbox["end"] = (response) => outbox.end(response && ({ ...response, id } as JSONRPCResponse))
      return this.receive(destination, { ...given, id: randomUUID() } as Message, {
        send: (related) => outbox.send(related),
        end
      })
    }
    this.requests.dispatch(this.backend(destination), [message], outbox)
    const request = this.requests.get(id)
    return () => this.requests.get(id) === request && this.requests.cancel(id)
  }

  /**
   * Sends notifications to `outbox` from now on, and gives the function that ends it. An earlier outbox is not ended,
   * because a client reconnects a GET stream that the server ends.
   */
  listen(outbox: Outbox | undefined): () => void {
    this.listener = outbox
    return () => {
      if (this.listener === outbox) this.listener = undefined
      outbox?.end()
    }
  }

  /** Cancels the requests in flight. */
  close(): void {
    this.listener = undefined
    this.requests.cutOff("closed")
  }

  /** Of the client's notifications, only changed roots go on to a shared session. The table acts on a cancellation. */
  private backend({ session, capabilities, headers }: Destination): Backend {
    const observed = <A>(call: Effect.Effect<A>): Effect.Effect<A> =>
      this.withNotifications(
        call,
        (connection) => capabilities.roots && standIns.set(connection, new WeakRef(this.betweenCalls))
      )
    return {
      answer: (request) => {
        const answered = forward(session, request, {
          headers,
          handlers: this.questions.handlers(capabilities, request)
        })
        const isHandshake = request.message.method === "initialize"
        return this.listener && (!isHandshake || capabilities.roots) ? observed(answered) : answered
      },
      accept: (message) => {
        if (isResponse(message)) return this.questions.answer(message)
        if (message.method !== ROOTS_CHANGED) return
        const handlers = this.listener && this.questions.handlers(capabilities, this.listener)
        const notified = Effect.ignore(session.notify(ROOTS_CHANGED, undefined, { headers, handlers }))
        this.fork(observed(Effect.provideService(notified, IsUnattended, true)))
      }
    }
  }
}
