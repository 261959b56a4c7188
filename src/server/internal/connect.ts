import type { JSONRPCResponse, McpServer, Transport } from "@modelcontextprotocol/server"
import { serveStdio } from "@modelcontextprotocol/server/stdio"
import { Effect, Latch, Scope } from "effect"
import type { HostError } from "../HostError.ts"
import { cancelledBy, isRequest, isResponse, MAX_CALLS, unsendable } from "./calls.ts"
import { type Home, HostConnection } from "./connection.ts"
import { isModern } from "./era.ts"
import type { Resident } from "./resident.ts"
import type { Residents } from "./residents.ts"
import { closeWithin, settle } from "./settle.ts"

const ignore = (): void => {}

/** Stands between a user's transport and the SDK, to see calls begin and end. */
const observe = (wire: Transport, connection: HostConnection): Transport => {
  const { calls, resident, home } = connection
  const { supervisor } = home.ledger
  const observed: Transport = {
    start: async () => {},
    close: async () => resident.close("closed"),
    setProtocolVersion: (version) => wire.setProtocolVersion?.(version),
    send: async (message, options) => {
      if (isResponse(message)) calls.end(message.id, message)
      else if (!resident.reason) await wire.send(message, options)
    }
  }
  // One that throws at once must not break off the close that is answering its callers.
  const send = async (response: JSONRPCResponse): Promise<void> => wire.send(response)
  const answer = (response: JSONRPCResponse | undefined): void => {
    if (response) send(response).catch(() => send(unsendable(response)).catch(ignore))
  }
  const { onclose, onerror } = wire
  wire.onmessage = (message, extra) => {
    if (resident.reason) return
    if (isRequest(message)) {
      if (calls.size >= MAX_CALLS || calls.get(message.id)) {
        const error = { code: -32600, message: `A request needs an id of its own, and at most ${MAX_CALLS} may wait.` }
        return answer({ jsonrpc: "2.0", id: message.id, error })
      }
      const ended = Latch.makeUnsafe()
      calls.begin(message, (response) => {
        answer(response)
        ended.openUnsafe()
      })
      // A subscription, like a GET stream, is no use of the session.
      if (message.method !== "subscriptions/listen") supervisor.fork("request", resident.busy(ended.await))
    }
    observed.onmessage?.(message, extra)
    calls.end(cancelledBy(message), undefined)
  }
  wire.onerror = (error) => {
    onerror?.(error)
    observed.onerror?.(error)
  }
  wire.onclose = () => {
    resident.close("closed")
    onclose?.()
  }
  resident.onClose = (reason) => {
    calls.cutOff(reason)
    observed.onclose?.()
  }
  return observed
}

/** Serves one transport, in either era, until one side closes it. */
export const connect = <A>(
  home: Home,
  residents: Residents<A | undefined>,
  wire: Transport,
  principal: string | undefined
): Effect.Effect<void, HostError> => {
  const open = Effect.fnUntraced(function* (resident: Resident) {
    const connection = new HostConnection(home, resident)
    const scope = yield* Effect.scope
    yield* Effect.addFinalizer(() => closeWithin(wire, home.ledger.settings.drainTimeout))
    // The SDK drops a server that only answered `server/discover`, and asks for another.
    let spare: unknown = yield* connection.server
    const factory = async ({ era }: { readonly era: string }): Promise<McpServer> => {
      const server = (spare ?? (await connection.run(Scope.provide(connection.server, scope)))) as McpServer
      spare = server
      if (era === "modern" && !isModern(server)) throw new Error("A server of SDK 1.x cannot serve this revision.")
      spare = undefined
      return server
    }
    serveStdio(factory, { transport: observe(wire, connection) })
    return undefined
  })
  return residents.admit({ kind: "transport", principal, open }, (resident) =>
    Effect.catch(
      settle(() => wire.start()),
      (error) => {
        resident.close("closed")
        return Effect.die(error)
      }
    )
  )
}
