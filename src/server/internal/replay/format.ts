/**
 * What replay keeps in a store, in a space that earlier releases never read. A call is a head, and for text that does not
 * fit in it, parts. That text has a line `<index> <JSON>` for each message.
 */
import { createHash } from "node:crypto"
import { Schema } from "effect"
import * as RecordFormat from "../../../core/internal/store/recordFormat.ts"

export const replaySpaceOf = (namespace: string): string => `v1/host/replay/${namespace}`

/** The id of the one record in the space that is no call's. It never expires. */
export const LOG = "log"

const LogRecord = Schema.Struct({ id: Schema.String, horizon: Schema.Finite })

type LogRecord = typeof LogRecord.Type

export const logFormat: RecordFormat.RecordFormat<LogRecord> = RecordFormat.make(1, LogRecord)

const Head = Schema.Struct({
  /** Random. By it the creator knows its own record, after a write whose answer was lost. */
  creator: Schema.String,
  principal: Schema.optional(Schema.String),
  /** That of the key. A stream has `requestIds` instead. */
  expiresAt: Schema.optional(Schema.Finite),
  requestIds: Schema.optional(Schema.Array(Schema.Union([Schema.String, Schema.Finite]))),
  state: Schema.Literals(["running", "ended", "unrun"]),
  /** How many messages it has sent, dropped ones included. */
  count: Schema.Int,
  /** The text is that of the parts from `firstPart` to just before `endPart`, and then `tail`. Each of the two is whole lines. */
  firstPart: Schema.Int,
  endPart: Schema.Int,
  tail: Schema.String
})

export type Head = typeof Head.Type

export const headFormat: RecordFormat.RecordFormat<Head> = RecordFormat.make(1, Head)

/** Whoever knows a key or a session id can use it, so the store sees only a digest. */
export const headIdOf = (callId: string): string => createHash("sha256").update(callId).digest("base64url")

export const partIdOf = (headId: string, part: number): string => `${headId}.${part}`

/** Of a record that asks the call's process to cancel it. */
export const cancellationIdOf = (headId: string): string => `${headId}.cancel`

/** For a part or a cancellation: the id of its head. */
export const headIdIn = (id: string): string | undefined => (id.includes(".") ? id.split(".", 1)[0] : undefined)

export const lineOf = (json: string, index: number): string => `${index} ${json}\n`

export const parseLines = (text: string): Array<{ readonly json: string; readonly index: number }> =>
  text
    .split("\n")
    .slice(0, -1)
    .map((line) => ({ json: line.slice(line.indexOf(" ") + 1), index: Number.parseInt(line, 10) }))
