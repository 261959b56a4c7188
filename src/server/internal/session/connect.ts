/** Serves a stdio or in-memory transport as one session, in either era, until one side closes it. */
import type { JSONRPCResponse, Transport } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import { Code } from "../../../protocol/messages.ts"
import type { Backend } from "../backend/backend.ts"
import { errorResponse, isRequest, unsendable } from "../backend/messages.ts"
import type { Outbox } from "../backend/outbox.ts"
import { MAX_REQUESTS } from "../backend/requestTable.ts"
import { closeWithin } from "../callbacks.ts"
import type { HostedSession } from "./hostedSession.ts"
import type { BackendFactory, OpenOptions, SessionRegistry } from "./registry.ts"

const CONFLICT = {
  code: Code.invalidRequest,
  message: `A request needs an id of its own, and at most ${MAX_REQUESTS} may wait.`
}

/** It never throws, even if `wire.send` does at once: that would break off a close that is answering its callers. */
const respond = (wire: Transport, response: JSONRPCResponse): void => {
  const send = async (message: JSONRPCResponse): Promise<void> => wire.send(message)
  send(response).catch(() => send(unsendable(response)).catch(() => {}))
}

const attach = (sessions: SessionRegistry, session: HostedSession, backend: Backend, wire: Transport): void => {
  const { requests } = session
  const standalone: Outbox = { send: (message) => wire.send(message), end: () => {} }
  requests.listen(standalone)
  wire.onmessage = (message) => {
    if (session.closedError) return
    if (!isRequest(message)) return requests.dispatch(backend, [message], standalone)
    // All responses share the wire, so the client could not tell two with one id apart.
    const isRefused = requests.get(message.id) || requests.conflictOf([message])
    if (isRefused) return respond(wire, errorResponse(message.id, CONFLICT))
    // The session is in use until the request ends. A subscription, like a GET stream, does not count as use.
    const endUse = message.method === "subscriptions/listen" ? undefined : sessions.beginUse(session)
    requests.dispatch(backend, [message], {
      send: (related) => wire.send(related, { relatedRequestId: message.id }),
      end: (response) => {
        if (response) respond(wire, response)
        endUse?.()
      }
    })
  }
}

export const makeConnect = (sessions: SessionRegistry, backends: BackendFactory, drainTimeout: number) =>
  Effect.fnUntraced(function* (wire: Transport, principal: string | undefined) {
    const closeWire = Effect.addFinalizer(() => closeWithin(wire, drainTimeout))
    const open: OpenOptions["open"] = (session) => {
      // Set first, because the transport may close while the user's factory runs.
      const { onclose } = wire
      wire.onclose = () => {
        session.close("closed")
        onclose?.()
      }
      return Effect.andThen(closeWire, backends.transport(session, wire))
    }
    const session = yield* sessions.create({ kind: "transport", principal, open })
    attach(sessions, session, yield* session.backend, wire)
    const started = Effect.orDie(runCallback(() => wire.start()))
    yield* Effect.tapDefect(started, () => Effect.sync(() => session.close("closed")))
  }, Effect.scoped)
