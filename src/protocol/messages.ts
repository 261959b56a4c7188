/** JSON-RPC envelopes. They are told apart by hand, once per message; the SDK's schemas check what is inside. */

import { Predicate } from "effect"
import { parseJson } from "./json.ts"

export type Id = string | number
export type Params = { readonly [name: string]: unknown }

export interface RpcError {
  readonly code: number
  readonly message: string
  readonly data?: unknown
}

export type Reply =
  | { readonly kind: "result"; readonly id: unknown; readonly result: unknown }
  | { readonly kind: "error"; readonly id: unknown; readonly error: RpcError }

export type Inbound =
  | { readonly kind: "request"; readonly id: Id; readonly method: string; readonly params: Params | undefined }
  | { readonly kind: "notification"; readonly method: string; readonly params: Params | undefined }

export type Message = Reply | Inbound

export const Code = {
  parseError: -32700,
  invalidRequest: -32600,
  methodNotFound: -32601,
  invalidParams: -32602,
  internalError: -32603,
  resourceNotFound: -32002,
  headerMismatch: -32020,
  missingCapability: -32021,
  unsupportedRevision: -32022,
  urlElicitationRequired: -32042
} as const

export const INITIALIZED = JSON.stringify({ jsonrpc: "2.0", method: "notifications/initialized" })

/** Whether a text takes more than `limit` bytes. Most are too short to need counting. */
export const exceeds = (text: string, limit: number): boolean =>
  text.length * 3 > limit && Buffer.byteLength(text) > limit

const NUMERAL = /^\d+(\.\d+)?(e\+?\d+)?$/i

/** The key under which one of our requests is found. A server may echo the id 100 as "100", "100.0" or "1e+02". */
export const idKey = (id: unknown): unknown =>
  typeof id === "number" || (typeof id === "string" && NUMERAL.test(id)) ? String(Number(id)) : id

export const isReply = (message: Message): message is Reply => message.kind === "result" || message.kind === "error"

export const classify = (value: unknown): Message | undefined => {
  if (!Predicate.isObject(value)) return undefined
  const { id, method, error } = value
  if (typeof method === "string") {
    const params = Predicate.isObject(value.params) ? value.params : undefined
    return typeof id === "string" || typeof id === "number"
      ? { kind: "request", id, method, params }
      : { kind: "notification", method, params }
  }
  if (Predicate.isObject(error) && typeof error.code === "number" && Number.isFinite(error.code)) {
    const message = typeof error.message === "string" ? error.message : ""
    return { kind: "error", id, error: { code: error.code, message, data: error.data } }
  }
  return "result" in value ? { kind: "result", id, result: value.result } : undefined
}

/** The messages in a JSON text, which may be a batch. Anything else gives none. */
export const parseMessages = (text: string): ReadonlyArray<Message> => {
  let value: unknown
  try {
    value = parseJson(text.charCodeAt(0) === 0xfeff ? text.slice(1) : text)
  } catch {
    return []
  }
  if (Array.isArray(value)) return value.map(classify).filter(Predicate.isNotUndefined)
  const message = classify(value)
  return message ? [message] : []
}
