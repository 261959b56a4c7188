/** Answers a client's request by forwarding it to a pool's `Session`. */
import { PROTOCOL_VERSION_META_KEY, type Progress } from "@modelcontextprotocol/client"
import type { JSONRPCRequest, JSONRPCResponse } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import { isUnknownMethod } from "../client/internal/call/decision.ts"
import { FollowsTasks } from "../client/internal/tasks/support.ts"
import type { Session } from "../client/Session.ts"
import type { Params } from "../protocol/messages.ts"
import type { InboundRequest } from "../server/internal/backend/backend.ts"
import { errorResponse } from "../server/internal/backend/messages.ts"
import { initializeResult, refuseModern, toLegacyResult } from "./legacyFace.ts"
import { aboutBegunCall, toRpcError } from "./rpcError.ts"

const DEFECT = "mcp-sessions: a relayed call died with a defect, and may have run."

const resultOf = Effect.fnUntraced(function* (session: Session, request: JSONRPCRequest, options: Session.CallOptions) {
  const { method, params } = request
  if (method === "ping") return yield* Effect.as(session.ping(options), {})
  if (method === "initialize") {
    // The handshake is answered here, from `info`. That takes no options, so a ping goes first: if it opens the session,
    // the session gets this client's headers and capabilities.
    if (options.handlers || options.headers)
      yield* Effect.catchIf(session.ping(options), isUnknownMethod, () => Effect.void)
    return initializeResult(yield* session.info, params?.protocolVersion)
  }
  // The client's token is unique only to that client. The pool sends one of its own.
  const { progressToken, ..._meta } = params?._meta ?? {}
  const sent = progressToken === undefined ? params : { ...params, _meta }
  const answered = Effect.provideService(session.request(method, sent, options), FollowsTasks, true)
  return toLegacyResult(method, yield* method.startsWith("tasks/") ? aboutBegunCall(answered) : answered)
})

export const forward = (
  session: Session,
  { message, send }: InboundRequest,
  options: Session.CallOptions
): Effect.Effect<JSONRPCResponse> => {
  const { id, method, params } = message
  const { progressToken, [PROTOCOL_VERSION_META_KEY]: revision }: Params = params?._meta ?? {}
  const isModern = method === "server/discover" || revision !== undefined
  if (isModern) return Effect.succeed(errorResponse(id, refuseModern(method, revision)))
  const report = (progress: Progress): unknown =>
    send({ jsonrpc: "2.0", method: "notifications/progress", params: { ...progress, progressToken } })
  return resultOf(session, message, { ...options, onProgress: progressToken === undefined ? undefined : report }).pipe(
    Effect.map((result): JSONRPCResponse => ({ jsonrpc: "2.0", id, result })),
    Effect.catch((error) => Effect.succeed(errorResponse(id, toRpcError(error)))),
    Effect.tapDefect((defect) => Effect.logError(DEFECT, defect))
  )
}
