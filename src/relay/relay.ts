import type { JSONRPCMessage } from "@modelcontextprotocol/server"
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
    this.requests = new RequestTable(fork)
  }

  /** A request ends in `outbox`. Gives the function that cancels it. */
  receive(target: Target, { kind: _kind, ...rest }: Message, outbox: Outbox): () => void {
    const message = { jsonrpc: "2.0", ...rest } as JSONRPCMessage
    const cancelled = this.requests.get(cancelledBy(message))
    if (cancelled && this.ambiguous.has(cancelled)) return () => {}
    this.questions.withdrawAll(cancelled)
    const id = isRequest(message) ? message.id : undefined
    const namesake = this.requests.get(id)
    if (namesake) this.ambiguous.add(namesake)
    const table = namesake ? new RequestTable(this.fork) : this.requests
    table.dispatch(this.backend(target), [message], outbox)
    const request = table.get(id)
    return () => table.get(id) === request && table.cancel(id)
  }

  /** Sends notifications to `outbox`, and gives the function that ends it. An earlier one is left open, or its client would open it again. */
  listen(outbox: Outbox): () => void {
    this.listener = outbox
    return () => {
      if (this.listener === outbox) this.listener = undefined
      outbox.end()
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
