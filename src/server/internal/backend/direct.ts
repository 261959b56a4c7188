/** The backends of a server that the host runs itself, with no SDK server for a session or a request. */
import {
  classifyInboundRequest,
  type Implementation,
  type JSONRPCRequest,
  Server,
  UnsupportedProtocolVersionError
} from "@modelcontextprotocol/server"
import { Effect } from "effect"
import { Code, type RpcError } from "../../../protocol/messages.ts"
import { MODERN_REVISION } from "../../../protocol/revisions.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import type { Backend } from "./backend.ts"
import type { BackendFactory } from "./factory.ts"
import { errorResponse } from "./messages.ts"
import type { ModernHandler } from "./modernHandler.ts"
import { CAPABILITIES, type ToolServer, toolBackend } from "./tools.ts"

type Era = "legacy" | "modern"

const NO_ENVELOPE = `Request is missing the required _meta envelope for protocol revision ${MODERN_REVISION}`

const unsupportedRevision = (requested = "unknown"): RpcError => {
  const { code, message, data } = new UnsupportedProtocolVersionError({ supported: [MODERN_REVISION], requested })
  return { code, message, data }
}

/** The era in which to answer a request on a stream, or the error with which to refuse it. */
const eraOf = (request: JSONRPCRequest, chosen: Era | undefined): Era | RpcError => {
  if (chosen === "legacy") return chosen
  const route = classifyInboundRequest({ httpMethod: "POST", body: request })
  if (route.kind === "reject") return { code: route.code, message: route.message, data: route.data }
  if (route.kind === "modern") {
    const { revision } = route.classification
    return revision === MODERN_REVISION ? "modern" : unsupportedRevision(revision)
  }
  if (chosen === undefined) return "legacy"
  if (route.reason === "initialize") return unsupportedRevision(route.requestedVersion)
  return { code: Code.invalidParams, message: NO_ENVELOPE }
}

/** The first request on a stream chooses its era. `server/discover` does not, since a handshake may still follow. */
const negotiating = (server: ToolServer): Backend => {
  let chosen: Era | undefined
  return {
    answer: (request) => {
      const { message } = request
      const era = eraOf(message, chosen)
      if (typeof era !== "string") return Effect.succeed(errorResponse(message.id, era))
      if (era === "legacy" || message.method !== "server/discover") chosen = era
      return toolBackend(server, era).answer(request)
    }
  }
}

export const directBackends = (
  info: Implementation,
  serverOf: (session: HostedSession) => ToolServer,
  modern: ModernHandler
): BackendFactory => {
  // One for the whole host, and never connected: the SDK's subscriptions only read its name and capabilities.
  const description = new Server(info, { capabilities: CAPABILITIES })
  return {
    legacyHttp: (session) => Effect.succeed(toolBackend(serverOf(session), "legacy")),
    modernHttp: (session, http, post) =>
      Effect.succeed(modern.serveDirect(toolBackend(serverOf(session), "modern"), description, http, post)),
    stream: (session) => Effect.succeed(negotiating(serverOf(session)))
  }
}
