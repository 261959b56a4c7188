import { randomUUID } from "node:crypto"
import type { JSONRPCResponse } from "@modelcontextprotocol/server"
import { Effect, Predicate } from "effect"
import { QUESTION_KINDS, QUESTIONS } from "../client/internal/connection/handlers.ts"
import type { Session } from "../client/Session.ts"
import type { Params, RpcError } from "../protocol/messages.ts"
import type { InboundRequest } from "../server/internal/backend/backend.ts"

export type QuestionKind = keyof Session.Handlers

/** The questions that a client can answer, by the parameters of its `initialize`. */
export const kindsDeclaredIn = ({ capabilities }: Params = {}): ReadonlyArray<QuestionKind> =>
  QUESTION_KINDS.filter((kind) => Predicate.isObject(capabilities) && Predicate.isObject(capabilities[kind]))

interface Waiting {
  readonly request: InboundRequest
  readonly resume: (answer: Effect.Effect<unknown, RpcError>) => void
}

/** The server's questions that have been passed to one client, and wait for its answer. */
export class Questions {
  private readonly waiting = new Map<unknown, Waiting>()

  /** The pool checks what a handler gives, so the client's answers go on as they came. */
  handlers(kinds: ReadonlyArray<QuestionKind>, request: InboundRequest): Session.Handlers | undefined {
    const handlerOf = (kind: QuestionKind) => (input: Session.HandlerInput<Params>) =>
      this.ask(request, QUESTIONS[kind].method, input.params)
    return kinds.length > 0 ? Object.fromEntries(kinds.map((kind) => [kind, handlerOf(kind)])) : undefined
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

  private ask(request: InboundRequest, method: string, params: Params): Effect.Effect<unknown, RpcError> {
    return Effect.callback((resume) => {
      const id = randomUUID()
      this.waiting.set(id, { request, resume })
      void request.send({ jsonrpc: "2.0", id, method, params })
      return Effect.sync(() => this.withdraw(id))
    })
  }
}
