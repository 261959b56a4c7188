import { randomUUID } from "node:crypto"
import { type ClientCapabilities, isSpecType } from "@modelcontextprotocol/client"
import type { JSONRPCResponse } from "@modelcontextprotocol/server"
import { Effect, Predicate, Record, Struct } from "effect"
import { declaredFor, QUESTION_KINDS, QUESTIONS } from "../client/internal/connection/handlers.ts"
import type { Session } from "../client/Session.ts"
import type { Params, RpcError } from "../protocol/messages.ts"
import type { InboundRequest } from "../server/internal/backend/backend.ts"

/** The most JSON of a client's capabilities that is passed on. Beyond it, only their names are. */
const MAX_CAPABILITIES = 2048

/** Those of a client's capabilities that hold through a relay. Tasks are left out, since a session's are not one client's. */
export const relayedCapabilities = (declared: unknown): ClientCapabilities => {
  const given = Struct.pick(Predicate.isObject(declared) ? declared : {}, [
    ...QUESTION_KINDS,
    "experimental",
    "extensions"
  ])
  const present = Record.filter(given as Params, Predicate.isObject)
  const isUsable = isSpecType.ClientCapabilities(present) && JSON.stringify(present).length <= MAX_CAPABILITIES
  return (isUsable ? present : Record.map(present, () => ({}))) as ClientCapabilities
}

/** The way to a client: with one of its requests, or on its own. */
type WayToClient = Pick<InboundRequest, "send">

interface Waiting {
  readonly request: WayToClient
  readonly resume: (answer: Effect.Effect<unknown, RpcError>) => void
}

/** The server's questions that have been passed to one client, and wait for its answer. */
export class Questions {
  private readonly waiting = new Map<unknown, Waiting>()

  /** The pool checks what a handler gives, so the client's answers go on as they came. */
  handlers(capabilities: ClientCapabilities, request: WayToClient): Session.Handlers | undefined {
    if (Object.keys(capabilities).length === 0) return undefined
    const handlers = Object.fromEntries(
      QUESTION_KINDS.filter((kind) => capabilities[kind]).map((kind) => [
        kind,
        ({ params }: Session.HandlerInput<Params>) => this.ask(request, QUESTIONS[kind].method, params)
      ])
    )
    declaredFor.set(handlers, capabilities)
    return handlers
  }

  answer(response: JSONRPCResponse): void {
    this.waiting
      .get(response.id)
      ?.resume("error" in response ? Effect.fail(response.error) : Effect.succeed(response.result))
    this.waiting.delete(response.id)
  }

  /** Call it before a request ends, since its questions can be withdrawn only on its own stream. */
  withdrawAll(request: InboundRequest): void {
    for (const [id, waiting] of this.waiting) if (waiting.request === request) this.withdraw(id)
  }

  private withdraw(requestId: unknown): void {
    void this.waiting
      .get(requestId)
      ?.request.send({ jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId } })
    this.waiting.delete(requestId)
  }

  ask(request: WayToClient, method: string, params: Params | undefined): Effect.Effect<unknown, RpcError> {
    return Effect.callback((resume) => {
      const id = randomUUID()
      this.waiting.set(id, { request, resume })
      void request.send({ jsonrpc: "2.0", id, method, ...(params && { params }) })
      return Effect.sync(() => this.withdraw(id))
    })
  }
}
