import { randomUUID } from "node:crypto"
import type { JSONRPCMessage, JSONRPCResponse } from "@modelcontextprotocol/server"
import type { Session } from "../client/Session.ts"
import type { HeaderMap } from "../protocol/headers.ts"
import type { Message } from "../protocol/messages.ts"
import type { Backend } from "../server/internal/backend/backend.ts"
import { cancelledBy, isRequest, isResponse } from "../server/internal/backend/messages.ts"
import type { Outbox } from "../server/internal/backend/outbox.ts"
import { type ForkAnswer, RequestTable } from "../server/internal/backend/requestTable.ts"
import { forward } from "./forward.ts"
import { relayNotifications } from "./notifications.ts"
import { type QuestionKind, Questions } from "./questions.ts"

/** What one message goes to. An application may take a new handle for each. */
export interface Target {
  readonly session: Session
  /** What the client has declared that it can answer. */
  readonly questionKinds: ReadonlyArray<QuestionKind>
  readonly headers?: HeaderMap | undefined
}

/** Serves one MCP client from a pool's `Session`. `session.fetch` and `transport()` only carry its messages. */
export class Relay {
  private readonly requests: RequestTable
  /** Where notifications go. */
  private listener: Outbox | undefined
  private readonly fork: ForkAnswer
  private readonly questions = new Questions()
  private readonly withNotifications = relayNotifications(({ method, params }) =>
    this.listener?.send({ jsonrpc: "2.0", method, ...(params && { params }) })
  )
  /** Two clients that were given one session id may each have a request of the same id. Its cancellation reaches neither. */
  private readonly ambiguous = new WeakSet<object>()

  constructor(fork: ForkAnswer) {
    this.fork = fork
    // Through this closure a request in flight keeps the relay from being collected.
    this.requests = new RequestTable((answer) => this.fork(answer))
  }

  /** A request ends in `outbox`. Gives the function that cancels it. */
  receive(target: Target, given: Message, outbox: Outbox): () => void {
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
      return this.receive(target, { ...given, id: randomUUID() } as Message, {
        send: (related) => outbox.send(related),
        end
      })
    }
    this.requests.dispatch(this.backend(target), [message], outbox)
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
    this.requests.cutOff("closed")
  }

  /** Of the client's notifications, only a cancellation means anything to a shared session, and the table acts on that. */
  private backend({ session, questionKinds, headers }: Target): Backend {
    return {
      answer: (request) => {
        const answered = forward(session, request, {
          headers,
          handlers: this.questions.handlers(questionKinds, request)
        })
        const wantsNotifications = this.listener && request.message.method !== "initialize"
        return wantsNotifications ? this.withNotifications(answered) : answered
      },
      accept: (message) => isResponse(message) && this.questions.answer(message)
    }
  }
}
