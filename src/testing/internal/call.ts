import { Deferred, Effect, Exit, type Fiber, Predicate } from "effect"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { Id, Params, RpcError } from "../../protocol/messages.ts"
import { hostError } from "../../server/internal/failures.ts"
import type { RequestRecord } from "../types.ts"
import type { FakeResponse } from "./response.ts"

export type Mutable<A> = { -readonly [K in keyof A]: A[K] }

/** A JSON-RPC request that has yet to be answered. */
export interface FakeRequest {
  readonly id: Id
  readonly record: Mutable<RequestRecord>
  readonly response: FakeResponse
}

export type PendingAnswer = Deferred.Deferred<unknown, unknown>

/** Puts a question to the client in the way of its era, and completes `answer` with the reply. */
type Put = (method: string, params: Params | undefined, answer: PendingAnswer) => void

/** What a tool needs of the call, or the task, that it runs in. */
export type ToolCall = Pick<FakeCall, "request" | "signal" | "meta" | "notify" | "ask">

/** The work that one request has started. In revision 2026-07-28 it goes on across the rounds of its questions. */
export class FakeCall {
  /** The latest of its requests. */
  request: FakeRequest
  private readonly put: Put
  private readonly controller = new AbortController()
  private fiber: Fiber.Fiber<unknown, unknown> | undefined

  constructor(request: FakeRequest, put: Put) {
    this.request = request
    this.put = put
  }

  get signal(): AbortSignal {
    return this.controller.signal
  }

  /** What the request has in `_meta`. */
  get meta(): Params {
    const meta = this.request.record.params?._meta
    return Predicate.isObject(meta) ? meta : {}
  }

  readonly notify = (notification: { readonly method: string; readonly params: Params }): void =>
    this.request.response.sendEvent(notification)

  readonly ask = (method: string, params?: Params): Effect.Effect<unknown, unknown> =>
    Effect.suspend(() => {
      const answer: PendingAnswer = Deferred.makeUnsafe()
      this.put(method, params, answer)
      return Deferred.await(answer)
    })

  /** Starts `work`, and gives `reply` its result or its error. If it is interrupted, the connection is dropped. */
  start(
    supervisor: Supervisor,
    work: Effect.Effect<unknown, RpcError>,
    reply: (message: object) => void
  ): Fiber.Fiber<object> {
    const fiber = supervisor.fork(
      "request",
      Effect.match(work, { onSuccess: (result) => ({ result }), onFailure: (error) => ({ error }) })
    )
    this.fiber = fiber
    fiber.addObserver((exit) => (Exit.isSuccess(exit) ? reply(exit.value) : this.request.response.cut()))
    // The client may have left while the work took its first steps.
    if (this.signal.aborted) fiber.interruptUnsafe()
    return fiber
  }

  readonly cancel = (): void => {
    this.fiber?.interruptUnsafe()
    this.controller.abort(hostError("cancelled"))
  }
}
