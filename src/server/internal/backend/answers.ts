/** The answers that every backend gives alike, when it has no SDK server to give them. Pure. */
import * as Sdk from "@modelcontextprotocol/server"
import { Code, type RpcError } from "../../../protocol/messages.ts"
import { MODERN_REVISION } from "../../../protocol/revisions.ts"

/** What a server says of itself in its handshake. */
export interface ServerDescription {
  readonly serverInfo: Sdk.Implementation
  readonly capabilities: Sdk.ServerCapabilities
  readonly instructions?: string | undefined
}

export const NOT_FOUND: RpcError = { code: Code.methodNotFound, message: "Method not found" }

const UNCACHED = { ttlMs: 0, cacheScope: "private" }

/** The result of `server/discover`. */
export const discovery = ({ capabilities, instructions }: ServerDescription): Sdk.Result => ({
  supportedVersions: [MODERN_REVISION],
  capabilities,
  ...(instructions && { instructions })
})

/** Adds what revision 2026-07-28 requires of a result of `method`. */
export const toModern = (serverInfo: Sdk.Implementation, method: string, result: Sdk.Result): Sdk.Result => {
  const isCacheable = method.endsWith("/list") || method === "resources/read" || method === "server/discover"
  const _meta = { [Sdk.SERVER_INFO_META_KEY]: serverInfo, ...result._meta }
  return { resultType: "complete", ...(isCacheable && UNCACHED), ...result, _meta }
}

export const unsupportedRevision = (requested: unknown): RpcError => ({
  code: Code.unsupportedRevision,
  message: "Unsupported protocol version",
  data: { supported: [MODERN_REVISION], requested }
})
