import { randomUUID } from "node:crypto"
import type { JSONRPCResponse } from "@modelcontextprotocol/server"
import { Effect, Predicate } from "effect"
import type { Session } from "../client/Session.ts"
import type { Params, RpcError } from "../protocol/messages.ts"
import type { InboundRequest } from "../server/internal/backend/backend.ts"

/** The server's requests that a client may answer, by the name of their capability and of their handler. */
const METHODS = { elicitation: "elicitation/create", sampling: "sampling/createMessage", roots: "roots/list" } as const

export type QuestionKind = keyof typeof METHODS

export const QUESTION_KINDS = Object.keys(METHODS) as ReadonlyArray<QuestionKind>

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
      this.ask(request, METHODS[kind], input.params)
    return kinds.length > 0 ? Object.fromEntries(kinds.map((kind) => [kind, handlerOf(kind)])) : undefined
  }

  answer(response: JSONRPCResponse): void {
    this.waiting
      .get(response.id)
      ?.resume("error" in response ? Effect.fail(response.error) : Effect.succeed(response.result))
    this.waiting.delete(response.id)
  }

  /** Call it before a request ends, since its questions can be withdrawn only on its own stream. */
  withdrawAll(request: InboundRequest | undefined): void {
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
