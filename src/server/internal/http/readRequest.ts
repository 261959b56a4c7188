/** Checks what a request accepts, reads the body of a POST, and tells which era of the protocol it belongs to. */

import * as Sdk from "@modelcontextprotocol/server"
import { Effect, Predicate } from "effect"
import { parseJson } from "../../../protocol/json.ts"
import { Code } from "../../../protocol/messages.ts"
import { mirroredHeaders } from "../../../protocol/modern.ts"
import { MODERN_REVISION } from "../../../protocol/revisions.ts"
import { acceptedBy } from "./accept.ts"
import { mendEmptyMembers } from "./emptyMembers.ts"
import { type HttpRefusal, invalid, refusal, tooLarge } from "./refusal.ts"
import type { RoundTrip } from "./roundTrip.ts"

const MAX_BATCH = 100

/** Of a revision up to 2025-11-25. */
interface LegacyPost {
  readonly era: "legacy"
  readonly messages: ReadonlyArray<Sdk.JSONRPCMessage>
  /** The `initialize` message, which is then the only one. */
  readonly handshake: Sdk.JSONRPCMessage | undefined
}

/** Of revision 2026-07-28 or later, or of no revision at all: the SDK's handler words those refusals too. */
export interface ModernPost {
  readonly era: "modern"
  /** The request. It is empty for a subscription, a notification or an invalid body, which `precheck` answers. */
  readonly messages: ReadonlyArray<Sdk.JSONRPCMessage>
  readonly body: unknown
  /** Whether it has a request whose envelope and headers the SDK's handler is sure to accept. */
  readonly isWellFormedRequest: boolean
}

export type Post = LegacyPost | ModernPost

const parseBody = (text: string): Effect.Effect<unknown, HttpRefusal> =>
  Effect.try({
    try: (): unknown => parseJson(text),
    catch: () => refusal(400, "Parse error: the body is not JSON", Code.parseError)
  })

const readBody = (http: RoundTrip, limit: number): Effect.Effect<unknown, HttpRefusal> => {
  const { headers, mount } = http
  if (headers["content-type"] !== "application/json" && !Sdk.isJsonContentType(headers["content-type"])) {
    return Effect.fail(refusal(415, "Unsupported Media Type: it must be application/json"))
  }
  if (Number(headers["content-length"]) > limit) return Effect.fail(tooLarge("the request body", limit))
  if (mount.parsedBody === undefined) return Effect.flatMap(http.text(limit), parseBody)
  // A middleware that reads a body as text or bytes leaves it unparsed.
  const isRaw = Predicate.isString(mount.parsedBody) || Buffer.isBuffer(mount.parsedBody)
  return isRaw ? parseBody(String(mount.parsedBody)) : Effect.succeed(mount.parsedBody)
}

const asModern = ({ headers }: RoundTrip, body: unknown): ModernPost | undefined => {
  const meta = (body as { params?: { _meta?: unknown } } | null)?.params?._meta
  // Calls on a session are the hot path, and the SDK's classifier would parse each of them three times.
  if (headers["mcp-session-id"] && !Predicate.hasProperty(meta, Sdk.PROTOCOL_VERSION_META_KEY)) return undefined
  const version = headers["mcp-protocol-version"]
  const protocolVersion = version && { protocolVersionHeader: version }
  const route = Sdk.classifyInboundRequest({ httpMethod: "POST", body, ...protocolVersion })
  if (route.kind === "legacy") return undefined
  const isRequest = route.kind === "modern" ? route.messageKind === "request" : Sdk.isJSONRPCRequest(body)
  const given = isRequest ? (body as Sdk.JSONRPCRequest) : undefined
  const request = given?.method === "subscriptions/listen" ? undefined : given
  const isWellFormedRequest =
    request !== undefined &&
    route.kind === "modern" &&
    version === MODERN_REVISION &&
    headers["mcp-method"] === request.method &&
    headers["mcp-name"] === mirroredHeaders(request.method, request.params, undefined)["mcp-name"]
  return { era: "modern", messages: request ? [request] : [], body, isWellFormedRequest }
}

const notAcceptable = (types: string): Effect.Effect<never, HttpRefusal> =>
  Effect.fail(refusal(406, `Not Acceptable: the client must accept ${types}`))

const asLegacy = (http: RoundTrip, body: unknown): Effect.Effect<Post, HttpRefusal> => {
  if (acceptedBy(http) === "neither") return notAcceptable("application/json or text/event-stream")
  const batch = Array.isArray(body) ? body : [body]
  if (batch.length === 0 || batch.length > MAX_BATCH) {
    return Effect.fail(invalid(`a batch must hold 1 to ${MAX_BATCH} messages`))
  }
  try {
    // Only checked: the parser's copy would lack what its schemas do not know, which a proxy must pass on.
    for (const message of batch) Sdk.parseJSONRPCMessage(message)
    const messages = batch as ReadonlyArray<Sdk.JSONRPCMessage>
    const handshake = messages.find((message) => "method" in message && message.method === "initialize")
    if (handshake && messages.length > 1) return Effect.fail(invalid("initialize must be sent alone"))
    return Effect.succeed({ era: "legacy", messages, handshake })
  } catch {
    return Effect.fail(invalid("the body is not a JSON-RPC message"))
  }
}

/** Gives nothing for a GET or a DELETE. */
export const readRequest = (http: RoundTrip, maxBodySize: number): Effect.Effect<Post | undefined, HttpRefusal> => {
  if (http.method === "GET" && !["both", "stream"].includes(acceptedBy(http))) return notAcceptable("text/event-stream")
  if (http.method !== "POST") return Effect.undefined
  return Effect.flatMap(readBody(http, maxBodySize), (given) => {
    const body = mendEmptyMembers(given)
    const modern = asModern(http, body)
    return modern ? Effect.succeed(modern) : asLegacy(http, body)
  })
}
