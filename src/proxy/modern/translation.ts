/** What changes between a client of revision 2026-07-28 and a server that has sessions. Pure. */
import * as Sdk from "@modelcontextprotocol/server"
import { Struct } from "effect"
import { Code, type Params, type RpcError } from "../../protocol/messages.ts"
import { toModern } from "../../server/internal/backend/answers.ts"
import type { Introduction } from "../calls/call.ts"
import { isLogLevel } from "../calls/logLevels.ts"
import { SHARED_INITIALIZE } from "../introductions.ts"

/** The members of `_meta` that belong to one hop. */
export const ENVELOPE: ReadonlyArray<string> = [
  Sdk.PROTOCOL_VERSION_META_KEY,
  Sdk.CLIENT_INFO_META_KEY,
  Sdk.CLIENT_CAPABILITIES_META_KEY,
  Sdk.LOG_LEVEL_META_KEY
]

/** A client must not change a session that it shares by these. Its revision does not have them anyway. */
export const REMOVED_METHODS: ReadonlySet<string> = new Set([
  "initialize",
  "ping",
  "logging/setLevel",
  "resources/subscribe",
  "resources/unsubscribe"
])

export const introductionOf = (params: Params | undefined): Introduction => {
  const envelope: Params = Struct.pick((params?._meta ?? {}) as Params, ENVELOPE)
  const level = envelope[Sdk.LOG_LEVEL_META_KEY]
  const logLevel = isLogLevel(level) ? level : undefined
  return { initialize: SHARED_INITIALIZE, isOwnHandshake: false, isModern: true, envelope, logLevel }
}

/** A result that has its `resultType` came from a server of the same revision, and stays as it is. */
export const toModernResult = (method: string, result: Params, server: Sdk.Implementation): Params =>
  result.resultType === undefined ? toModern(server, method, result) : result

export const toModernError = (method: string, error: RpcError): RpcError =>
  method === "resources/read" && error.code === Code.resourceNotFound ? { ...error, code: Code.invalidParams } : error

const STATUSES: ReadonlyMap<number, number> = new Map([
  [Code.methodNotFound, 404],
  [Code.headerMismatch, 400],
  [Code.missingCapability, 400],
  [Code.unsupportedRevision, 400]
])

/** In this revision some errors have an HTTP status of their own. */
export const statusOf = ({ code }: RpcError): number | undefined => STATUSES.get(code)
