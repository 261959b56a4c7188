/** Answers a client's request by forwarding it to a pool's `Session`. */
import { PROTOCOL_VERSION_META_KEY, type Progress } from "@modelcontextprotocol/client"
import type { JSONRPCRequest, JSONRPCResponse } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import type { Session } from "../client/Session.ts"
import { Code, type Params } from "../protocol/messages.ts"
import type { InboundRequest } from "../server/internal/backend/backend.ts"
import { errorResponse } from "../server/internal/backend/messages.ts"
import type { SessionError } from "../transport/Failures.ts"
import { initializeResult, refuseModern, toLegacyResult } from "./legacyFace.ts"
import { toRpcError } from "./rpcError.ts"

/** The handshake is answered here, from what the pooled session knows. */
const initialize = (
  session: Session,
  wanted: unknown,
  options: Session.CallOptions
): Effect.Effect<Params, SessionError> => {
  const lacksPing = (error: SessionError): boolean =>
    error._tag === "RequestError" && error.code === Code.methodNotFound
  // `info` takes no options, so a ping goes first: if it opens the session, that gets this client's headers and capabilities.
  const opened =
    options.handlers || options.headers
      ? Effect.catchIf(session.ping(options), lacksPing, () => Effect.void)
      : Effect.void
  return Effect.map(Effect.andThen(opened, session.info), (info) => initializeResult(info, wanted))
}

const resultOf = (
  session: Session,
  { method, params }: JSONRPCRequest,
  options: Session.CallOptions
): Effect.Effect<Params, SessionError> => {
  if (method === "initialize") return initialize(session, params?.protocolVersion, options)
  if (method === "ping") return Effect.as(session.ping(options), {})
  // The client's token is unique only to that client. The pool sends one of its own.
  const { progressToken, ..._meta } = params?._meta ?? {}
  const sent = session.request(method, progressToken === undefined ? params : { ...params, _meta }, options)
  return Effect.map(sent, (result) => toLegacyResult(method, result))
}

export const forward = (
  session: Session,
  { message, send }: InboundRequest,
  options: Session.CallOptions
): Effect.Effect<JSONRPCResponse> => {
  const { id, method, params } = message
  const { progressToken, [PROTOCOL_VERSION_META_KEY]: revision }: Params = params?._meta ?? {}
  if (method === "server/discover" || revision !== undefined)
    return Effect.succeed(errorResponse(id, refuseModern(method, revision)))
  const report = (progress: Progress): unknown =>
    send({ jsonrpc: "2.0", method: "notifications/progress", params: { ...progress, progressToken } })
  return Effect.match(
    resultOf(session, message, { ...options, onProgress: progressToken === undefined ? undefined : report }),
    {
      onSuccess: (result): JSONRPCResponse => ({ jsonrpc: "2.0", id, result }),
      onFailure: (error) => errorResponse(id, toRpcError(error))
    }
  ).pipe(
    Effect.tapDefect((defect) =>
      Effect.logError("mcp-sessions: a relayed call died with a defect, and may have run.", defect)
    )
  )
}
