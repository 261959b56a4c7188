import { Data } from "effect"
import type { HostError } from "../../HostError.ts"
import { isTransient } from "../failures.ts"
import type { Exchange, ResponseHeaders } from "./exchange.ts"

/** An HTTP error answer. No handler has run, and the message repeats nothing that the client sent. */
export class Refusal extends Data.TaggedClass("Refusal")<{
  readonly status: number
  readonly message: string
  readonly code?: number
  readonly headers?: ResponseHeaders
  /** In place of a JSON-RPC error. */
  readonly body?: string
}> {
  static of(error: HostError): Refusal {
    if (error.reason === "gone") return new Refusal({ status: 404, code: -32001, message: "Session not found" })
    if (isTransient(error)) return new Refusal({ status: 503, message: error.message, headers: { "retry-after": "1" } })
    return new Refusal({ status: 500, code: -32603, message: error.message })
  }

  /** The same answer as a web `Response` gives. */
  static async from(response: Response): Promise<Refusal> {
    const { status, headers } = response
    return new Refusal({ status, message: "", headers: Object.fromEntries(headers), body: await response.text() })
  }

  send(exchange: Exchange): void {
    const error = { code: this.code ?? -32000, message: this.message }
    const body = this.body ?? JSON.stringify({ jsonrpc: "2.0", error, id: null })
    exchange.reply(this.status, { "content-type": "application/json", ...this.headers }, body)
  }
}

export const tooLarge = (what: string, limit: number): Refusal =>
  new Refusal({ status: 413, message: `Payload Too Large: ${what} must not exceed ${limit} bytes` })

export const unreadable = (): Refusal =>
  new Refusal({ status: 400, code: -32700, message: "Parse error: the request body could not be read" })

/** Also what a server that predates a revision says, and so what makes clients fall back. */
export const unsupported = (versions: ReadonlyArray<string>): Refusal =>
  new Refusal({
    status: 400,
    message: `Bad Request: Unsupported protocol version (supported versions: ${versions.join(", ")})`
  })

export const invalid = (message: string): Refusal =>
  new Refusal({ status: 400, code: -32600, message: `Invalid Request: ${message}` })
