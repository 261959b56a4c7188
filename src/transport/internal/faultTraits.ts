/** What can be read from a fault alone, whatever request met it. Pure. */
import { parseMessages, type RpcError } from "../../protocol/messages.ts"
import type { Fault, HttpError } from "./channel.ts"

const MAX_RETRY_AFTER = 24 * 60 * 60_000

/** `Retry-After` in milliseconds, from seconds or an HTTP date. */
export const parseRetryAfter = (header: string | undefined, now: number): number | undefined => {
  const text = header?.trim() ?? ""
  const date = /^[A-Z][a-z]{2}.*\d\d:\d\d:\d\d/.test(text) ? Date.parse(`${text.replace(/ GMT$/, "")} GMT`) : Number.NaN
  const millis = /^\d+(\.\d+)?$/.test(text) ? Number(text) * 1000 : date - now
  return Number.isNaN(millis) ? undefined : Math.min(Math.max(millis, 0), MAX_RETRY_AFTER)
}

export const rpcErrorOf = (fault: Fault): RpcError | undefined => {
  if (fault._tag === "RpcError") return fault.error
  const [message] = fault._tag === "HttpError" ? parseMessages(fault.body) : []
  return message?.kind === "error" ? message.error : undefined
}

export const refusesCredentials = (fault: Fault): fault is HttpError =>
  fault._tag === "HttpError" && (fault.status === 401 || fault.status === 403)

const TRANSIENT_STATUSES: ReadonlySet<number> = new Set([401, 403, 408, 409, 423, 425, 429])

/** Whether the same request may well succeed later, perhaps with new credentials. */
export const isTransient = (fault: Fault): boolean =>
  fault._tag === "HttpError"
    ? TRANSIENT_STATUSES.has(fault.status) || (fault.status >= 500 && fault.status !== 501)
    : fault._tag === "Unsent" || fault._tag === "Cut"

/** Whether the status says that the server had no room for the request, and so did not run it. */
export const isBusy = ({ status, retryAfter }: HttpError): boolean =>
  status === 429 || (status === 503 && parseRetryAfter(retryAfter, 0) !== undefined)

/** Whether the request may have run despite the status. Timeout middleware, such as tower-http's, answers 408 meanwhile. */
export const isServerFailure = (fault: HttpError): boolean =>
  fault.status === 408 || (fault.status >= 500 && !isBusy(fault))

/** Whether a connection failed for the server's certificate, which no retry changes. */
export const isCertificateCode = (code: string | undefined): boolean =>
  /CERT|^UNABLE_TO_(GET_ISSUER|VERIFY_LEAF)|^HOSTNAME_MISMATCH$|^INVALID_(CA|PURPOSE)$/.test(code ?? "")
