/** Serves a stdio or in-memory transport as one session, in either era, until one side closes it. */
import type { JSONRPCMessage, JSONRPCRequest, JSONRPCResponse, Transport } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import type { Backend } from "../backend/backend.ts"
import type { BackendFactory } from "../backend/factory.ts"
import { errorResponse, isRequest, unsendable } from "../backend/messages.ts"
import type { Outbox } from "../backend/outbox.ts"
import { MAX_REQUESTS } from "../backend/requestTable.ts"
import { closeWithin } from "../callbacks.ts"
import type { HostedSession } from "./hostedSession.ts"
import type { OpenOptions, SessionRegistry } from "./registry.ts"

const CONFLICT = { code: -32600, message: `A request needs an id of its own, and at most ${MAX_REQUESTS} may wait.` }

/** It never throws, even if `wire.send` does at once: that would break off a close that is answering its callers. */
const respond = (wire: Transport, response: JSONRPCResponse): void => {
  const send = async (message: JSONRPCResponse): Promise<void> => wire.send(message)
  send(response).catch(() => send(unsendable(response)).catch(() => {}))
}

/** The session is in use until the request ends. A subscription, like a GET stream, does not count as use. */
const outboxOf = (session: HostedSession, wire: Transport, { id, method }: JSONRPCRequest): Outbox => {
  const isUse = method !== "subscriptions/listen"
  if (isUse) session.beginUse()
  return {
    send: (message) => wire.send(message, { relatedRequestId: id }),
    end: (response) => {
      if (response) respond(wire, response)
      if (isUse) session.endUse()
    }
  }
}

const attach = (session: HostedSession, backend: Backend, wire: Transport): void => {
  const { requests } = session
  const standalone: Outbox = { send: (message) => wire.send(message), end: () => {} }
  requests.listen(standalone)
  wire.onmessage = (message: JSONRPCMessage) => {
    if (session.closedError) return
    if (!isRequest(message)) requests.dispatch(backend, [message], standalone)
    else if (requests.conflictOf([message])) respond(wire, errorResponse(message.id, CONFLICT))
    else requests.dispatch(backend, [message], outboxOf(session, wire, message))
  }
  const { onclose } = wire
  wire.onclose = () => {
    session.close("closed")
    onclose?.()
  }
}

export const makeConnect = (sessions: SessionRegistry, backends: BackendFactory, drainTimeout: number) =>
  Effect.fnUntraced(function* (wire: Transport, principal: string | undefined) {
    const open: OpenOptions["open"] = Effect.fnUntraced(function* (session) {
      yield* Effect.addFinalizer(() => closeWithin(wire, drainTimeout))
      return yield* backends.stream(session, wire)
    })
    const session = yield* sessions.create({ kind: "transport", principal, open })
    attach(session, yield* session.backend, wire)
    yield* runCallback(() => wire.start()).pipe(
      Effect.tapError(() => Effect.sync(() => session.close("closed"))),
      Effect.orDie
    )
  }, Effect.scoped)
