/** Server-sent events: how a message is framed, and how a stream is read within a limit. */
import { StringDecoder } from "node:string_decoder"
import { createParser, type EventSourceMessage, type EventSourceParser } from "eventsource-parser"
import { exceeds } from "./messages.ts"

/** A message in JSON, as an event. */
export const eventOf = (json: string, id?: string): string =>
  `${id === undefined ? "" : `id: ${id}\n`}event: message\ndata: ${json}\n\n`

export interface EventSink {
  onEvent(event: EventSourceMessage): void
  onRetry(millis: number): void
  onOversized(): void
}

/** Room for an event's field names and id, beside its data. */
const FRAMING = 8192
/** The parser holds some 64 bytes for each line of an unfinished event, however short. */
const MAX_LINES = 500_000

const countLines = (text: string, from: number): number => {
  let count = 0
  for (let at = text.indexOf("\n", from); at >= 0; at = text.indexOf("\n", at + 1)) count++
  return count
}

/** Bytes to events. It makes up for what `eventsource-parser` leaves to its caller. */
export class EventReader {
  private readonly limit: number
  private readonly sink: EventSink
  /** Both are dropped between events, where they hold nothing: a stream may be silent for hours. */
  private parser: EventSourceParser | undefined
  private decoder: StringDecoder | undefined
  /** The last character that arrived. */
  private last: string | undefined
  /** The characters and lines of the unfinished event. */
  private length = 0
  private lines = 0

  constructor(limit: number, sink: EventSink) {
    this.limit = limit
    this.sink = sink
  }

  feed(chunk: Buffer): void {
    const atLineStart = this.last === "\n" || this.last === "\r"
    const text = this.decode(chunk)
    this.parser ??= createParser({
      onEvent: (event) => (exceeds(event.data, this.limit) ? this.sink.onOversized() : this.sink.onEvent(event)),
      onRetry: (millis) => this.sink.onRetry(millis)
    })
    this.parser.feed(text)
    const blank = text.lastIndexOf("\n\n")
    const start = blank >= 0 ? blank + 2 : atLineStart && text[0] === "\n" ? 1 : 0
    this.length = (start > 0 ? 0 : this.length) + text.length - start
    this.lines = (start > 0 ? 0 : this.lines) + countLines(text, start)
    if (this.length === 0) this.parser = undefined
    if (this.length > this.limit + FRAMING || this.lines > MAX_LINES) this.sink.onOversized()
  }

  /** Drops a byte order mark, and ends every line with LF: the parser would hold back a final CR. */
  private decode(chunk: Buffer): string {
    const { last } = this
    // A chunk that ends in ASCII leaves no part of a character behind.
    const isWhole = (chunk.at(-1) ?? 0x80) < 0x80
    if (!isWhole) this.decoder ??= new StringDecoder("utf8")
    const whole = this.decoder?.write(chunk) ?? chunk.toString()
    if (isWhole) this.decoder = undefined
    this.last = whole.at(-1) ?? last
    const skipped = last === undefined ? "\ufeff" : last === "\r" ? "\n" : undefined
    const text = whole !== "" && whole[0] === skipped ? whole.slice(1) : whole
    return text.includes("\r") ? text.replace(/\r\n?/g, "\n") : text
  }
}
