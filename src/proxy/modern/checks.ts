/** Refuses a request of revision 2026-07-28 whose envelope or headers are wrong, as its server would. Pure. */
import { classifyInboundRequest, type JSONRPCRequest, PROTOCOL_VERSION_META_KEY } from "@modelcontextprotocol/server"
import { Code, type RpcError } from "../../protocol/messages.ts"
import { decodeHeader, mirroredHeaders } from "../../protocol/modern.ts"
import { MODERN_REVISION } from "../../protocol/revisions.ts"
import type { RoundTrip } from "../../server/internal/http/roundTrip.ts"

const mismatch = (header: string): RpcError => ({
  code: Code.headerMismatch,
  message: `Bad Request: the ${header} header is missing, or does not match the body`
})

export const checkRevision = ({ params }: JSONRPCRequest): RpcError | undefined => {
  const requested = params?._meta?.[PROTOCOL_VERSION_META_KEY]
  if (requested === MODERN_REVISION) return undefined
  const data = { supported: [MODERN_REVISION], requested }
  return { code: Code.unsupportedRevision, message: "Unsupported protocol version", data }
}

/** Each of these refusals has the status 400. */
export const checkPost = ({ headers }: RoundTrip, body: unknown): RpcError | undefined => {
  const { "mcp-protocol-version": revision, "mcp-method": method, "mcp-name": name } = headers
  const route = classifyInboundRequest({
    httpMethod: "POST",
    body,
    ...(revision !== undefined && { protocolVersionHeader: revision }),
    ...(method !== undefined && { mcpMethodHeader: method })
  })
  if (route.kind === "reject") return { code: route.code, message: route.message, data: route.data }
  if (route.kind !== "modern" || route.messageKind !== "request") return undefined
  const { message } = route
  const unsupported = checkRevision(message)
  if (unsupported) return unsupported
  if (revision === undefined) return mismatch("MCP-Protocol-Version")
  if (method === undefined) return mismatch("Mcp-Method")
  const expected = mirroredHeaders(message.method, message.params, undefined)["mcp-name"]
  const isNamed = expected === undefined || (name !== undefined && decodeHeader(name) === decodeHeader(expected))
  return isNamed ? undefined : mismatch("Mcp-Name")
}
