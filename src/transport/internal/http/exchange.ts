/** One HTTP request of a session: its cookies, its redirects, and its reply read within limits. */
import type { EventSourceMessage } from "eventsource-parser"
import type { Timer } from "../../../core/internal/timers.ts"
import { EventReader, type EventSink } from "../../../protocol/eventStream.ts"
import { USER_AGENT } from "../../../protocol/headers.ts"
import { REFUSED_HEADER } from "../../../protocol/refusal.ts"
import type { Abandon, Fault, TransportParts } from "../channel.ts"
import { absorb, type Cookie, cookieHeader, type Destination } from "./cookies.ts"
import { type Decoder, decoderFor } from "./decoding.ts"
import { noteUse } from "./heldStreams.ts"
import { redirected } from "./redirects.ts"
import { type Format, sniff } from "./sniff.ts"
import { firstValue, type ResponseHeaders, type Wire, type WireRequest, type WireSink } from "./wire.ts"

/** An HTTP endpoint, and the sockets that reach it. */
export interface HttpTarget extends TransportParts {
  readonly url: URL
  /** The path and query of `url`. */
  readonly path: string
  readonly wire: Wire
}

export interface Jar {
  cookies: ReadonlyArray<Cookie>
}

export interface ResponseReader {
  /** True when the request is written; false again when a redirect proves that it was not taken. */
  onSent?(sent: boolean): void
  /** The status is 2xx, and the headers have arrived. Called again if a body with another label proves to be a stream. */
  onHead?(headers: ResponseHeaders, isStream: boolean): void
  onEvent?(event: EventSourceMessage): void
  onRetry?(millis: number): void
  /** The whole of a body that is not an event stream. */
  onBody?(text: string): void
  onDone(fault: Fault | undefined): void
}

const MAX_REDIRECTS = 5
const MAX_ERROR_BODY = 64 * 1024
/** How long the rest of a body is awaited once the outcome is known. */
const LINGER = 1000

/** A host with `refuseWith: "error"` answers 200, and names in a header the status that it means. */
const meantStatus = (status: number, headers: ResponseHeaders): number => {
  const refused = headers[REFUSED_HEADER]
  return status === 200 && (refused === "429" || refused === "503") ? Number(refused) : status
}

const describe = (error: Error): string => {
  const { code } = error as { readonly code?: unknown }
  return typeof code === "string" && !code.startsWith("UND_") ? code : error.message
}

export class Exchange implements WireSink, EventSink {
  /** The status of the response, or 0 until its head has arrived. */
  status = 0
  private readonly target: HttpTarget
  private readonly jar: Jar
  private request: WireRequest
  private reader: ResponseReader | undefined
  private stop: Abandon | undefined
  private timer: Timer | undefined
  private redirects = 0
  private sent = false
  /** Not kept for an event stream, which may be held for hours. */
  private headers: ResponseHeaders | undefined
  private decoder: Decoder | undefined
  /** The decoded body so far, until it is known to be an event stream. */
  private chunks: Array<Buffer> | undefined = []
  private size = 0
  private format: Format | undefined
  private events: EventReader | undefined

  constructor(target: HttpTarget, jar: Jar, request: WireRequest, reader: ResponseReader) {
    this.target = target
    this.jar = jar
    this.request = request
    this.reader = reader
  }

  start(): void {
    const { request, redirects } = this
    const { cookies } = this.jar
    if (request.method === "POST") noteUse(this.jar, this.target.clock)
    // Firewalls refuse a request that lacks either of these.
    const headers: Record<string, string> = { "user-agent": USER_AGENT, accept: "*/*", ...request.headers }
    const cookie = cookies.length > 0 && cookieHeader(cookies, headers.cookie, this.epochMillis(), this.destination())
    if (cookie) headers.cookie = cookie
    const stop = this.target.wire({ ...request, headers }, this)
    // A wire may answer before it returns.
    if (redirects !== this.redirects) return
    if (this.reader || this.timer) this.stop = stop
    else stop()
  }

  abandon(): void {
    this.reader = undefined
    this.target.timers.clear(this.timer)
    this.timer = undefined
    this.decoder?.destroy()
    this.stop?.()
  }

  /**
   * Detaches the reader, which needs nothing more. The stream has `LINGER` to end, so that its socket can be used
   * again.
   */
  linger(): void {
    if (!this.reader) return
    this.reader = undefined
    this.timer ??= this.target.timers.after(LINGER, () => this.abandon(), true)
  }

  /** The status has decided the outcome, so the body is awaited for at most `LINGER`. */
  concludeSoon(): void {
    this.timer ??= this.target.timers.after(LINGER, () => this.conclude(undefined))
  }

  onSent(): void {
    this.sent = true
    this.reader?.onSent?.(true)
  }

  onHead(status: number, headers: ResponseHeaders): void {
    const { "set-cookie": setCookie, "content-encoding": coding } = headers
    if (setCookie) this.jar.cookies = absorb(this.jar.cookies, setCookie, this.epochMillis(), this.destination())
    // A dispatcher that is not ours may answer without having reported the write.
    if (!this.sent) this.onSent()
    this.status = meantStatus(status, headers)
    if (coding) {
      this.decoder = decoderFor(String(coding), this.target.maxMessageSize, {
        write: (chunk) => this.read(chunk),
        end: (fault) => this.conclude(fault)
      })
    }
    if (this.isRefused) {
      this.headers = headers
      this.concludeSoon()
      return
    }
    const isStream = /^\s*text\/event-stream/i.test(firstValue(headers["content-type"]) ?? "")
    if (isStream) this.events = new EventReader(this.target.maxMessageSize, this)
    else this.headers = headers
    this.reader?.onHead?.(headers, isStream)
  }

  onData(chunk: Buffer): void {
    if (!this.reader) return
    if (this.decoder) this.decoder.write(chunk)
    else this.read(chunk)
  }

  onEvent(event: EventSourceMessage): void {
    this.chunks = undefined
    this.reader?.onEvent?.(event)
  }

  onRetry(millis: number): void {
    this.reader?.onRetry?.(millis)
  }

  onOversized(): void {
    this.finish({ _tag: "Oversized", limit: this.target.maxMessageSize })
  }

  onEnd(): void {
    if (this.decoder) this.decoder.end(undefined)
    else this.conclude(undefined)
  }

  onError(error: Error): void {
    const detail = describe(error)
    const fault: Fault = this.sent ? { _tag: "Cut", detail, isHeadless: this.status === 0 } : { _tag: "Unsent", detail }
    if (this.decoder) this.decoder.end(fault)
    else this.conclude(fault)
  }

  private get isRefused(): boolean {
    return this.status >= 300
  }

  /** Takes a piece of the decoded body. */
  private read(chunk: Buffer): void {
    if (!this.reader) return
    this.events?.feed(chunk)
    const { chunks } = this
    if (!chunks) return
    chunks.push(chunk)
    this.size += chunk.length
    if (this.isRefused) {
      if (this.size > MAX_ERROR_BODY) this.conclude(undefined)
      return
    }
    this.format ??= sniff(chunks, this.size)
    if (this.format === "events" || (this.format === "other" && this.events)) this.readAsStream(chunks)
    else if (this.size > this.target.maxMessageSize) this.onOversized()
  }

  /** Stops collecting the body. If it was not labelled as a stream, its events are read from the start. */
  private readAsStream(chunks: ReadonlyArray<Buffer>): void {
    const { headers } = this
    this.chunks = undefined
    if (!headers) return
    this.headers = undefined
    this.events = new EventReader(this.target.maxMessageSize, this)
    this.reader?.onHead?.(headers, true)
    for (const chunk of chunks) this.read(chunk)
  }

  /** The body has ended, or with a fault was broken off. A refusal stands whatever became of its body. */
  private conclude(fault: Fault | undefined): void {
    const { headers = {}, status } = this
    if (!this.isRefused) {
      const isBody = !this.events || (this.chunks && this.format === "json")
      if (isBody && !fault) this.reader?.onBody?.(this.text())
      this.finish(fault)
    } else if (status < 400) {
      this.redirect(firstValue(headers.location))
    } else {
      const retryAfter = firstValue(headers["retry-after"])
      const challenge = [headers["www-authenticate"] ?? []].flat().join(", ") || undefined
      this.finish({ _tag: "HttpError", status, body: this.text().slice(0, MAX_ERROR_BODY), retryAfter, challenge })
    }
  }

  private redirect(location: string | undefined): void {
    const { status, reader } = this
    const next = location && redirected(this.target.url, this.request, status, location)
    if (!next || !reader || this.redirects >= MAX_REDIRECTS) {
      this.finish({ _tag: "Redirected", status })
      return
    }
    this.abandon()
    this.redirects++
    this.request = next
    this.reader = reader
    this.status = 0
    this.headers = undefined
    this.decoder = undefined
    this.chunks = []
    this.size = 0
    this.sent = false
    reader.onSent?.(false)
    this.start()
  }

  private finish(fault: Fault | undefined): void {
    const { reader } = this
    this.abandon()
    reader?.onDone(fault)
  }

  private text(): string {
    const { chunks = [] } = this
    const [only] = chunks
    return (only && chunks.length === 1 ? only : Buffer.concat(chunks)).toString()
  }

  private destination(): Destination {
    const { origin = this.target.url.origin, path } = this.request
    return { path, isSecure: origin.startsWith("https:") }
  }

  private epochMillis(): number {
    return this.target.clock.currentTimeMillisUnsafe()
  }
}
