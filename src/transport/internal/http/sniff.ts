/** Tells JSON from an event stream by the first bytes, since gateways and hand-written servers mislabel both. */

/** A body that shows neither format within this many bytes is `other`. */
const WINDOW = 64
const OPENING = /^(?:\xef\xbb\xbf)?[ \t\r\n]*(?:([{[])|(?:data|event|id|retry)?:)/
const OPEN_BRACE = 0x7b

export type Format = "json" | "events" | "other"

/** The format of a body that starts with `chunks`, which hold `size` bytes. Nothing, if more bytes are needed to tell. */
export const sniff = (chunks: ReadonlyArray<Buffer>, size: number): Format | undefined => {
  if (chunks[0]?.[0] === OPEN_BRACE) return "json"
  const match = OPENING.exec(Buffer.concat(chunks, Math.min(size, WINDOW)).toString("latin1"))
  if (match) return match[1] ? "json" : "events"
  return size < WINDOW ? undefined : "other"
}
