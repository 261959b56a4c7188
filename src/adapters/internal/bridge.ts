/** Serves a framework's MCP client from a `Session`. `fetch` and `transport()` only carry its messages. */
import { randomUUID } from "node:crypto"
import { PROTOCOL_VERSION_META_KEY, type Progress } from "@modelcontextprotocol/client"
import { Deferred, Effect, Predicate } from "effect"
import type { Session } from "../../client/Session.ts"
import { Code, type Id, type Inbound, type Message, type Params, type RpcError } from "../../protocol/messages.ts"
import type { SessionError } from "../../transport/Failures.ts"
import { initializeResult, refuseModern, toLegacyResult } from "./legacyFace.ts"
import { type Peer, QUESTIONS } from "./peer.ts"
import { toRpcError } from "./rpcError.ts"

export type RpcRequest = Extract<Inbound, { readonly kind: "request" }>

/** Runs an effect in the pool's runtime, starting at once. */
export type Run = <A>(effect: Effect.Effect<A>, signal?: AbortSignal) => Promise<A>

export interface Exchange {
  readonly session: Session
  readonly peer: Peer
  readonly request: RpcRequest
  readonly headers?: Readonly<Record<string, string>> | undefined
  /** Gives the client what goes before the reply: progress, questions and their cancellation. */
  readonly send: (message: Params) => void
}

type Outcome = { readonly result: unknown } | { readonly error: RpcError }

// Both hold only what is in flight, under keys that begin with a client's random id. They belong to no one handle,
// because an application may take a new handle for each message.
const cancellations = new Map<string, Deferred.Deferred<undefined>>()
const questions = new Map<string, Deferred.Deferred<unknown, RpcError>>()

const keyOf = (peer: Peer, id: unknown): string => `${peer.id} ${JSON.stringify(id)}`

export const envelope = (message: Params): Params => ({ jsonrpc: "2.0", ...message })

const ask = ({ peer, send }: Exchange, method: string, params: Params): Effect.Effect<unknown, RpcError> =>
  Effect.suspend(() => {
    const id = randomUUID()
    const answer = Deferred.makeUnsafe<unknown, RpcError>()
    questions.set(keyOf(peer, id), answer)
    send(envelope({ id, method, params }))
    return Deferred.await(answer).pipe(
      Effect.onInterrupt(() =>
        Effect.sync(() => send(envelope({ method: "notifications/cancelled", params: { requestId: id } })))
      ),
      Effect.ensuring(Effect.sync(() => questions.delete(keyOf(peer, id))))
    )
  })

/** The pool checks what a handler gives, so the client's answers go on as they came. */
const handlersOf = (exchange: Exchange): Session.Handlers | undefined => {
  const handlers = exchange.peer.answers.map((name) => [
    name,
    ({ params }: Session.HandlerInput<Params>) => ask(exchange, QUESTIONS[name], params)
  ])
  return handlers.length > 0 ? Object.fromEntries(handlers) : undefined
}

const initialize = (exchange: Exchange, options: Session.CallOptions): Effect.Effect<unknown, SessionError> => {
  const { session, request } = exchange
  // `info` takes no options. If this handshake opens the session, only a call can bring it the client's.
  const open =
    options.handlers || options.headers
      ? Effect.catchIf(
          session.ping(options),
          (error) => error._tag === "RequestError" && error.code === Code.methodNotFound,
          () => Effect.void
        )
      : Effect.void
  return Effect.map(Effect.andThen(open, session.info), (info) =>
    initializeResult(info, request.params?.protocolVersion)
  )
}

const forward = (exchange: Exchange, { progressToken, ...meta }: Params): Effect.Effect<unknown, SessionError> => {
  const { session, request, headers, send } = exchange
  const { method, params } = request
  const report = (progress: Progress): void =>
    send(envelope({ method: "notifications/progress", params: { ...progress, progressToken } }))
  const options = {
    headers,
    handlers: handlersOf(exchange),
    onProgress: progressToken === undefined ? undefined : report
  }
  if (method === "initialize") return initialize(exchange, options)
  if (method === "ping") return Effect.as(session.ping(options), {})
  // The client's token is unique only to that client. The pool sends one of its own.
  const given = progressToken === undefined ? params : { ...params, _meta: meta }
  return Effect.map(session.request(method, given, options), (result) => toLegacyResult(method, result))
}

const outcomeOf = (exchange: Exchange): Effect.Effect<Outcome> => {
  const { method, params } = exchange.request
  const meta = Predicate.isObject(params?._meta) ? params._meta : {}
  const revision = meta[PROTOCOL_VERSION_META_KEY]
  if (method === "server/discover" || revision !== undefined) {
    return Effect.succeed({ error: refuseModern(method, revision) })
  }
  return Effect.suspend(() => forward(exchange, meta)).pipe(
    Effect.match({ onSuccess: (result) => ({ result }), onFailure: (error) => ({ error: toRpcError(error) }) }),
    Effect.catchDefect((defect) => {
      const message = "mcp-sessions: the call failed unexpectedly, and may have run. See the pool's log."
      return Effect.as(Effect.logError(message, defect), { error: { code: Code.internalError, message } })
    })
  )
}

export const reply = (id: Id | null, outcome: Outcome): Params => envelope({ id, ...outcome })

/** The reply to a request, or nothing if the client cancels it. */
export const respond = (exchange: Exchange): Effect.Effect<Params | undefined> =>
  Effect.suspend(() => {
    const { peer, request } = exchange
    const key = keyOf(peer, request.id)
    const cancelled = Deferred.makeUnsafe<undefined>()
    // Where two clients were given one id, a cancellation could mean either request, so it reaches neither.
    if (!cancellations.delete(key)) cancellations.set(key, cancelled)
    const replied = Effect.map(outcomeOf(exchange), (outcome) => reply(request.id, outcome))
    return Effect.ensuring(
      Effect.raceFirst(replied, Deferred.await(cancelled)),
      Effect.sync(() => cancellations.get(key) === cancelled && cancellations.delete(key))
    )
  })

/** Takes an answer or a notification. Of the latter only a cancellation means anything to a shared session. */
export const accept = (peer: Peer, message: Exclude<Message, RpcRequest>): void => {
  if (message.kind !== "notification") {
    const answer = questions.get(keyOf(peer, message.id))
    const outcome = message.kind === "result" ? Effect.succeed(message.result) : Effect.fail(message.error)
    if (answer) Deferred.doneUnsafe(answer, outcome)
  } else if (message.method === "notifications/cancelled") {
    const cancelled = cancellations.get(keyOf(peer, message.params?.requestId))
    if (cancelled) Deferred.doneUnsafe(cancelled, Effect.undefined)
  }
}
