import { Data } from "effect"
import type { HeaderMap } from "../../../protocol/headers.ts"
import { Code } from "../../../protocol/messages.ts"

/** An HTTP error answer. No handler has run, and the body repeats nothing that the client sent. */
export class HttpRefusal extends Data.TaggedClass("HttpRefusal")<{
  readonly status: number
  readonly headers: HeaderMap
  readonly body: string
  /** That of the JSON-RPC error in `body`, if the host wrote it. */
  readonly message?: string | undefined
}> {}

export const JSON_TYPE: HeaderMap = { "content-type": "application/json" }

/** A refusal whose body is a JSON-RPC error. */
export const refusal = (status: number, message: string, code = -32000, headers?: HeaderMap): HttpRefusal => {
  const body = JSON.stringify({ jsonrpc: "2.0", error: { code, message }, id: null })
  return new HttpRefusal({ status, headers: { ...JSON_TYPE, ...headers }, body, message })
}

/** The same answer as a web `Response` gives. */
export const refusalFrom = async (response: Response): Promise<HttpRefusal> => {
  const headers = { ...JSON_TYPE, ...Object.fromEntries(response.headers) }
  return new HttpRefusal({ status: response.status, headers, body: await response.text() })
}

/** `detail` holds parameters of the challenge. */
export const unauthorized = (detail?: string): HttpRefusal =>
  refusal(401, "Unauthorized", undefined, { "www-authenticate": detail ? `Bearer ${detail}` : "Bearer" })

export const retryLater = (status: 429 | 503, message: string): HttpRefusal =>
  refusal(status, message, undefined, { "retry-after": "1" })

export const tooLarge = (what: string, limit: number): HttpRefusal =>
  refusal(413, `Payload Too Large: ${what} must not exceed ${limit} bytes`)

export const unreadable = (): HttpRefusal =>
  refusal(400, "Parse error: the request body could not be read", Code.parseError)

/** A server that predates a revision answers it with these words, so clients fall back when they see them. */
export const unsupported = (revisions: ReadonlyArray<string>): HttpRefusal =>
  refusal(400, `Bad Request: Unsupported protocol version (supported versions: ${revisions.join(", ")})`)

export const invalid = (problem: string): HttpRefusal =>
  refusal(400, `Invalid Request: ${problem}`, Code.invalidRequest)
