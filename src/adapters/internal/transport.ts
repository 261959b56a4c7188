/** The relay as an SDK `Transport`. */
import { Predicate } from "effect"
import type { Session } from "../../client/Session.ts"
import { parseMessages } from "../../protocol/messages.ts"
import type { Destination, Fork } from "../../relay/relay.ts"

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
  let capabilities: Destination["capabilities"] | undefined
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
  // The relay brings a part of the host, so it is loaded on first use. All wait for one promise, and so keep their order.
  let loading: ReturnType<typeof open> | undefined
  const open = async () => {
    const [{ Relay }, { relayedCapabilities }] = await Promise.all([
      import("../../relay/relay.ts"),
      import("../../relay/questions.ts")
    ])
    const relay = new Relay(fork)
    relay.listen(outbox)
    return { relay, relayedCapabilities }
  }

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
      loading ??= open()
      const { relay, relayedCapabilities } = await loading
      capabilities ??= relayedCapabilities({})
      if (message.kind === "request" && message.method === "initialize")
        capabilities = relayedCapabilities(message.params?.capabilities)
      relay.receive({ session, capabilities }, message, outbox)
    },
    close: async () => {
      if (isClosed) return
      isClosed = true
      const closed = loading?.then(({ relay }) => relay.close())
      transport.onclose?.()
      await closed
    }
  }
  return transport
}
