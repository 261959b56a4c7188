/** The relay as an SDK `Transport`. */
import { Predicate } from "effect"
import type { Session } from "../../client/Session.ts"
import { parseMessages } from "../../protocol/messages.ts"
import { relayedCapabilities } from "../../relay/questions.ts"
import { type Fork, Relay } from "../../relay/relay.ts"

/** What the `Client` of SDK 1.x and that of 2.x both take as a `Transport`. */
export interface Transport {
  start(): Promise<void>
  send(message: object): Promise<void>
  /** Cancels this client's calls in flight. The pooled session stays. */
  close(): Promise<void>
  onmessage?: (message: unknown) => void
  onerror?: (error: Error) => void
  onclose?: () => void
}

/** @internal */
export const makeTransport = (session: Session, fork: Fork): Transport => {
  const relay = new Relay(fork)
  let capabilities = relayedCapabilities({})
  let isClosed = false

  const deliver = (message: object | undefined): void => {
    try {
      if (message && !isClosed) transport.onmessage?.(message)
    } catch (error) {
      transport.onerror?.(error instanceof Error ? error : new Error(String(error)))
    }
  }
  // A response never arrives inside the `send` of its request, where a client may not expect it yet.
  const outbox = { send: deliver, end: (response?: object) => queueMicrotask(() => deliver(response)) }
  relay.listen(outbox)

  const assertOpen = (): void => {
    if (isClosed) throw new Error("mcp-sessions: this transport is closed. Take another from session.transport().")
  }

  const transport: Transport = {
    start: async () => assertOpen(),
    send: async (given) => {
      assertOpen()
      // Through JSON, so that the pool gets what a wire would carry, and nothing that the client can still change.
      const [message] = Predicate.isObject(given) ? parseMessages(JSON.stringify(given)) : []
      if (!message) throw new TypeError("mcp-sessions: a transport sends one JSON-RPC message at a time.")
      if (message.kind === "request" && message.method === "initialize")
        capabilities = relayedCapabilities(message.params?.capabilities)
      relay.receive({ session, capabilities }, message, outbox)
    },
    close: async () => {
      if (isClosed) return
      isClosed = true
      relay.close()
      transport.onclose?.()
    }
  }
  return transport
}
