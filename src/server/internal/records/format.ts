/** What the host keeps in a store. Replicas of different releases share it, so none of this may change. */
import { hash } from "node:crypto"
import { Schema } from "effect"
import * as RecordFormat from "../../../core/internal/store/recordFormat.ts"

/**
 * What a conversation belongs to: an HTTP session, a transport given to `connect`, one request, or a `conversationId`.
 */
export type Kind = "session" | "transport" | "request" | "conversation"

/** One record holds a session and its conversation, so that they expire, are claimed and end in one atomic step. */
const HostRecord = Schema.Struct({
  principal: Schema.optional(Schema.String),
  /** The parameters of `initialize`, from which another process rebuilds the session. */
  handshake: Schema.optional(Schema.JsonObject),
  /** Only in a proxy's namespace: what it must restore on a fresh session with the server, as JSON. */
  relayed: Schema.optional(Schema.String),
  conversation: Schema.optional(
    Schema.Struct({ id: Schema.String, created: Schema.Boolean, data: Schema.optional(Schema.Json) })
  ),
  /** Ended on purpose, and waiting for the reaper. */
  ended: Schema.optional(Schema.Boolean)
})

export type HostRecord = typeof HostRecord.Type

export const format: RecordFormat.RecordFormat<HostRecord> = RecordFormat.make(1, HostRecord)

export const spaceOf = (namespace: string, part: "records" | "holds" | "tasks"): string =>
  `v1/host/${part}/${namespace}`

/**
 * Whoever knows an id can use it, so the store sees only a digest. The digest includes the kind, so that a session id
 * cannot be passed off as a `conversationId`, or the reverse.
 */
export const keyOf = (kind: Kind, id: string): string => hash("sha256", `${kind}:${id}`, "base64url")

/** Whether the host could have minted this id. */
export const isId = (id: string): boolean => /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/.test(id)
