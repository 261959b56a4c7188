/**
 * An SDK server numbers its requests from 0, and each replica builds its own server for a session. So the answer to one
 * server's question could be taken for another's. On the wire, each server's ids and progress tokens have a random prefix.
 */
import { randomBytes } from "node:crypto"
import type { JSONRPCMessage, RequestId } from "@modelcontextprotocol/server"
import { cancelledBy, isRequest, isResponse } from "../backend/messages.ts"

export class ServerIds {
  private prefix: string | undefined

  outbound(message: JSONRPCMessage): JSONRPCMessage {
    if (isResponse(message)) return message
    const { params } = message
    const cancelled = cancelledBy(message)
    if (cancelled !== undefined) return { ...message, params: { ...params, requestId: this.mark(cancelled) } }
    if (!isRequest(message)) return message
    const id = this.mark(message.id)
    return params?._meta?.progressToken === message.id
      ? { ...message, id, params: { ...params, _meta: { ...params._meta, progressToken: id } } }
      : { ...message, id }
  }

  /** Gives nothing for a message that belongs to another server's question. */
  inbound(message: JSONRPCMessage): JSONRPCMessage | undefined {
    if (isResponse(message)) {
      const id = this.unmark(message.id)
      return id === undefined ? undefined : { ...message, id }
    }
    if (message.method !== "notifications/progress" || isRequest(message)) return message
    const progressToken = this.unmark(message.params?.progressToken)
    return progressToken === undefined ? undefined : { ...message, params: { ...message.params, progressToken } }
  }

  private mark(id: RequestId): string {
    this.prefix ??= `${randomBytes(9).toString("base64url")}:`
    return `${this.prefix}${id}`
  }

  private unmark(id: unknown): number | undefined {
    const { prefix } = this
    return prefix && typeof id === "string" && id.startsWith(prefix) ? Number(id.slice(prefix.length)) : undefined
  }
}
