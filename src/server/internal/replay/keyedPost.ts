/** Finds the key in a POST, and takes it out, so that no backend sees it or passes it on. */
import type { JSONRPCMessage, JSONRPCRequest } from "@modelcontextprotocol/server"
import { Effect, Predicate } from "effect"
import { stringifyJson } from "../../../protocol/json.ts"
import type { Params } from "../../../protocol/messages.ts"
import { withoutMeta } from "../../../protocol/modern.ts"
import { ASK, KEY, type Key, parseKey, UNRUN_STATUS, type Unrun } from "../../../protocol/replay.ts"
import { isRequest } from "../backend/messages.ts"
import type { Post } from "../http/readRequest.ts"
import { type HttpRefusal, invalid, JSON_TYPE } from "../http/refusal.ts"
import type { RoundTrip } from "../http/roundTrip.ts"

/** `post` is without the key. */
export type KeyedPost = { readonly post: Post } & (
  | { readonly kind: "request" | "ask"; readonly key: Key; readonly request: JSONRPCRequest }
  | { readonly kind: "cancellation"; readonly key: Key; readonly params: Params }
  | { readonly kind: "invalid" }
)

type Message = { readonly method?: unknown; readonly params?: { readonly _meta?: Params | null } | null } | null

const keyOf = (message: unknown): unknown => (message as Message)?.params?._meta?.[KEY]

const hasKey = (message: unknown): boolean => keyOf(message) !== undefined

export const INVALID_KEY: Effect.Effect<never, HttpRefusal> = Effect.fail(
  invalid("a key must be well formed, and on a request or a cancellation that is sent alone")
)

export const keyedIn = (given: Post): KeyedPost | undefined => {
  if (given.era === "modern" ? !hasKey(given.body) : !given.messages.some(hasKey)) return undefined
  const original = (given.era === "modern" ? given.body : given.messages[0]) as Params
  const key = parseKey(keyOf(original))
  if (!key || given.messages.length > 1 || !Predicate.isObject(original.params)) return { kind: "invalid", post: given }
  const params = withoutMeta(original.params, [KEY])
  const message = { ...original, params } as JSONRPCMessage
  const messages = given.messages.map(() => message)
  const post: Post = given.era === "modern" ? { ...given, messages, body: message } : { ...given, messages }
  if (original.method === "notifications/cancelled") return { kind: "cancellation", key, params, post }
  if (messages.length === 0 || !isRequest(message) || message.method === "initialize") return { kind: "invalid", post }
  return { kind: message.method === ASK ? "ask" : "request", key, request: message, post }
}

export const replyUnrun = (http: RoundTrip, unrun: Unrun): void =>
  http.reply(UNRUN_STATUS, JSON_TYPE, JSON.stringify(unrun))

/** What a host with replay off does about a key. Gives true if the POST is to be served as any other. */
export const withoutReplay = (http: RoundTrip, keyed: KeyedPost): Effect.Effect<true | undefined, HttpRefusal> => {
  if (keyed.kind === "invalid") return INVALID_KEY
  if (keyed.kind === "cancellation") return Effect.succeed(true)
  if (keyed.kind === "request") replyUnrun(http, { unrun: keyed.key.text })
  else http.reply(200, JSON_TYPE, stringifyJson({ jsonrpc: "2.0", id: keyed.request.id, result: {} }))
  return Effect.undefined
}
