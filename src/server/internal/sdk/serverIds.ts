/**
 * An SDK server numbers its requests from 0, and each replica builds its own server for a session. So the answer to one
 * server's question could be taken for another's. On the wire, each server's ids and progress tokens have a random prefix.
 */
import { randomBytes } from "node:crypto"
import type { JSONRPCMessage, RequestId } from "@modelcontextprotocol/server"
import { Predicate } from "effect"
import { cancelledBy, isRequest, isResponse, progressTokenOf } from "../backend/messages.ts"

/** Follows the prefix if the server's own id is a string, since 1 and "1" are different ids. */
const STRING_MARK = "s"

export class ServerIds {
  private prefix: string | undefined

  outbound(message: JSONRPCMessage): JSONRPCMessage {
    if (isResponse(message)) return message
    const { params } = message
    const cancelled = cancelledBy(message)
    if (cancelled !== undefined) return { ...message, params: { ...params, requestId: this.mark(cancelled) } }
    if (!isRequest(message)) return message
    const id = this.mark(message.id)
    const token = params?._meta?.progressToken
    if (token === undefined) return { ...message, id }
    return { ...message, id, params: { ...params, _meta: { ...params?._meta, progressToken: this.mark(token) } } }
  }

  /** Gives nothing for a message that belongs to another server's question. */
  inbound(message: JSONRPCMessage): JSONRPCMessage | undefined {
    if (isResponse(message)) {
      const id = this.unmark(message.id)
      return id === undefined ? undefined : { ...message, id }
    }
    if (message.method !== "notifications/progress" || isRequest(message)) return message
    const progressToken = this.unmark(progressTokenOf(message))
    return progressToken === undefined ? undefined : { ...message, params: { ...message.params, progressToken } }
  }

  private mark(id: RequestId): string {
    this.prefix ??= `${randomBytes(9).toString("base64url")}:`
    return `${this.prefix}${Predicate.isString(id) ? STRING_MARK : ""}${id}`
  }

  private unmark(marked: unknown): RequestId | undefined {
    const { prefix } = this
    if (!prefix || !Predicate.isString(marked) || !marked.startsWith(prefix)) return undefined
    const id = marked.slice(prefix.length)
    if (id.startsWith(STRING_MARK)) return id.slice(STRING_MARK.length)
    return String(Number(id)) === id && Number.isFinite(Number(id)) ? Number(id) : undefined
  }
}
