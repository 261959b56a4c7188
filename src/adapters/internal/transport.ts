/** The bridge as an SDK `Transport`. */
import { Predicate } from "effect"
import type { Session } from "../../client/Session.ts"
import { type Message, type Params, parseMessages } from "../../protocol/messages.ts"
import { shared } from "./abort.ts"
import { accept, type RpcRequest, type Run, respond } from "./bridge.ts"
import { Listener } from "./listener.ts"
import { makePeer } from "./peer.ts"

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

/** Goes through JSON, so that the pool gets what a wire would carry, and nothing that the client can still change. */
const read = (message: object): Message => {
  const [parsed] = Predicate.isObject(message) ? parseMessages(JSON.stringify(message)) : []
  if (!parsed) throw new TypeError("mcp-sessions: a transport sends one JSON-RPC message at a time.")
  return parsed
}

/** @internal */
export const makeTransport = (session: Session, run: Run): Transport => {
  const closing = new AbortController()
  const signal = shared(closing.signal)
  let peer = makePeer()

  const send = (message: Params | undefined): void => {
    try {
      if (message && !signal.aborted) transport.onmessage?.(message)
    } catch (error) {
      transport.onerror?.(error instanceof Error ? error : new Error(String(error)))
    }
  }
  const listener = new Listener(send)

  const serve = (request: RpcRequest): Promise<Params | undefined> => {
    if (request.method === "initialize") peer = makePeer(request.params?.capabilities)
    const replied = respond({ session, peer, request, send })
    const isHandshake = request.method === "initialize" || request.method === "server/discover"
    return run(isHandshake ? replied : listener.during(replied), signal)
  }

  const assertOpen = (): void => {
    if (signal.aborted)
      throw new Error("mcp-sessions: this transport is closed. Take another from session.transport().")
  }

  const transport: Transport = {
    start: async () => assertOpen(),
    send: async (given) => {
      assertOpen()
      const message = read(given)
      // A request rejects only when the transport closes, and then the client fails its own calls.
      if (message.kind === "request") return void serve(message).then(send, () => {})
      accept(peer, message)
    },
    close: async () => {
      if (signal.aborted) return
      closing.abort()
      listener.close()
      transport.onclose?.()
    }
  }
  return transport
}
