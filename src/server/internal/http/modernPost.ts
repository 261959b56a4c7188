/** Answers the POSTs of revision 2026-07-28 that hold no request for a server, as the SDK's handler would. */
import * as Sdk from "@modelcontextprotocol/server"
import { Predicate } from "effect"
import { stringifyJson } from "../../../protocol/json.ts"
import { Code, type RpcError } from "../../../protocol/messages.ts"
import { mirroredHeaders } from "../../../protocol/modern.ts"
import { MODERN_REVISION } from "../../../protocol/revisions.ts"
import { unsupportedRevision } from "../backend/answers.ts"
import { JSON_TYPE } from "./refusal.ts"
import type { RoundTrip } from "./roundTrip.ts"

/** A client may put any value in base64, even one that needs none. */
const decodeHeader = (value: string | undefined): string | undefined => {
  const base64 = value && /^=\?base64\?(.*)\?=$/.exec(value)?.[1]
  return base64 === undefined ? value : Buffer.from(base64, "base64").toString()
}

/** The first required header that is missing, or does not say what the body does. */
const mismatchOf = ({ headers }: RoundTrip, { method, params }: Sdk.JSONRPCRequest): string | undefined => {
  if (headers["mcp-protocol-version"] !== MODERN_REVISION) return "MCP-Protocol-Version"
  if (headers["mcp-method"] !== method) return "Mcp-Method"
  const name = mirroredHeaders(method, params, undefined)["mcp-name"]
  return name !== undefined && decodeHeader(headers["mcp-name"]) !== decodeHeader(name) ? "Mcp-Name" : undefined
}

const refusalOf = (http: RoundTrip, body: unknown): readonly [status: number, error: RpcError] | undefined => {
  const version = http.headers["mcp-protocol-version"]
  const route = Sdk.classifyInboundRequest({
    httpMethod: "POST",
    body,
    ...(version && { protocolVersionHeader: version })
  })
  if (route.kind === "reject") return [route.httpStatus, { code: route.code, message: route.message, data: route.data }]
  const revision = route.kind === "modern" ? route.classification.revision : version
  if (revision !== MODERN_REVISION) return [400, unsupportedRevision(revision)]
  if (!Sdk.isJSONRPCRequest(body)) return undefined
  const header = mismatchOf(http, body)
  return header
    ? [400, { code: Code.headerMismatch, message: `The ${header} header does not match the body.` }]
    : undefined
}

/** Answers a notification, or a POST whose envelope or headers are wrong. Leaves any other unanswered. */
export const answerUnlessRequest = (http: RoundTrip, body: unknown): void => {
  const [status, error] = refusalOf(http, body) ?? []
  const given = Predicate.hasProperty(body, "id") ? body.id : null
  const id = Predicate.isString(given) || Predicate.isNumber(given) ? given : null
  if (status) http.reply(status, JSON_TYPE, stringifyJson({ jsonrpc: "2.0", id, error }))
  else if (!Sdk.isJSONRPCRequest(body)) http.reply(202, {})
}
