import { randomUUID } from "node:crypto"
import type { JSONRPCMessage, JSONRPCResponse } from "@modelcontextprotocol/server"
import { Deferred, Effect } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import type { InboundRequest } from "../backend/backend.ts"
import { isResponse } from "../backend/messages.ts"
import type { LegacyEra } from "./caller.ts"

/**
 * The client of a session that is served with no SDK server: what it has declared, and the requests that it has
 * yet to answer. Their ids are random, so that an answer meant for another replica matches none.
 */
export class SessionClient {
  /** The `elicitation` capability of its handshake. */
  elicitation: unknown
  private waiting: Map<unknown, Deferred.Deferred<JSONRPCResponse>> | undefined

  accept(message: JSONRPCMessage): void {
    if (!isResponse(message)) return
    const response = this.waiting?.get(message.id)
    if (response) Deferred.doneUnsafe(response, Effect.succeed(message))
  }

  /** Sends requests on the stream of `related`. */
  eraOf(related: InboundRequest): LegacyEra {
    return { _tag: "Legacy", send: (request) => Effect.suspend(() => this.send(related, request)) }
  }

  private send(related: InboundRequest, request: Parameters<LegacyEra["send"]>[0]): Effect.Effect<unknown, unknown> {
    const [id, response] = [randomUUID(), Deferred.makeUnsafe<JSONRPCResponse>()]
    const cancellation = { jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: id } } as const
    // It does not wait for a slow reader, since the interruption that it follows would then wait too.
    const cancel = Effect.try(() => void Promise.resolve(related.send(cancellation)).catch(() => {}))
    this.waiting ??= new Map()
    this.waiting.set(id, response)
    return runCallback(() => related.send({ jsonrpc: "2.0", id, ...request })).pipe(
      Effect.andThen(Deferred.await(response)),
      Effect.flatMap((answer) => ("error" in answer ? Effect.fail(answer.error) : Effect.succeed(answer.result))),
      Effect.onInterrupt(() => Effect.ignore(cancel)),
      Effect.ensuring(Effect.sync(() => this.waiting?.delete(id)))
    )
  }
}
