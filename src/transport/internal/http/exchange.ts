/** One HTTP request of a session: its cookies, its redirects, and its reply read within limits. */
import { Effect } from "effect"
import type { EventSourceMessage } from "eventsource-parser"
import type { Timer } from "../../../core/internal/timers.ts"
import { EventReader, type EventSink } from "../../../protocol/eventStream.ts"
import type { Abandon, Environment, Fault } from "../channel.ts"
import { absorb, type Cookie, cookieHeader } from "./cookies.ts"
import type { ResponseHeaders, Wire, WireRequest, WireSink } from "./wire.ts"

/** An HTTP endpoint, and the sockets that reach it. */
export interface HttpTarget extends Environment {
  readonly url: URL
  /** The path and query of `url`. */
  readonly path: string
  readonly wire: Wire
}

export interface Jar {
  cookies: ReadonlyArray<Cookie>
}

export interface Reader {
  /** True when the request is written; false again when a redirect proves that it was not taken. */
  onSent?(sent: boolean): void
  /** The status is 2xx, and the headers have arrived. */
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

export const first = (value: string | Array<string> | undefined): string | undefined =>
  Array.isArray(value) ? value[0] : value

/** The path of `location`, if it stays within the origin. */
export const withinOrigin = (url: URL, from: string, location: string): string | undefined => {
  const next = URL.parse(location, url.origin + from)
  return next?.origin === url.origin ? next.pathname + next.search : undefined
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
  private reader: Reader | undefined
  private stop: Abandon | undefined
  private timer: Timer | undefined
  private redirects = 0
  private sent = false
  private refusal: ResponseHeaders | undefined
  private chunks: Array<Buffer> = []
  private size = 0
  private events: EventReader | undefined

  constructor(target: HttpTarget, jar: Jar, request: WireRequest, reader: Reader) {
    this.target = target
    this.jar = jar
    this.request = request
    this.reader = reader
  }

  start(): void {
    const { request, redirects } = this
    const { cookies } = this.jar
    const cookie = cookies.length > 0 && cookieHeader(cookies, request.headers.cookie, this.epochMillis())
    const stop = this.target.wire(cookie ? { ...request, headers: { ...request.headers, cookie } } : request, this)
    // A wire may answer before it returns.
    if (redirects !== this.redirects) return
    if (this.reader || this.timer) this.stop = stop
    else stop()
  }

  abandon(): void {
    this.reader = undefined
    this.target.timers.clear(this.timer)
    this.timer = undefined
    this.stop?.()
  }

  /** The reader has what it wanted. The stream gets a moment to end, so that its socket can be used again. */
  linger(): void {
    if (!this.reader) return
    this.reader = undefined
    this.timer ??= this.target.timers.after(LINGER, () => this.abandon(), true)
  }

  onSent(): void {
    this.sent = true
    this.reader?.onSent?.(true)
  }

  onHead(status: number, headers: ResponseHeaders): void {
    const setCookie = headers["set-cookie"]
    if (setCookie) this.jar.cookies = absorb(this.jar.cookies, setCookie, this.epochMillis())
    this.status = status
    if (status >= 300) {
      this.refusal = headers
      this.timer = this.target.timers.after(LINGER, () => this.onEnd())
      return
    }
    const isStream = /^\s*text\/event-stream/i.test(first(headers["content-type"]) ?? "")
    if (isStream) this.events = new EventReader(this.target.maxMessageSize, this)
    this.reader?.onHead?.(headers, isStream)
  }

  onData(chunk: Buffer): void {
    if (!this.reader) return
    if (this.events) {
      this.events.feed(chunk)
      return
    }
    this.chunks.push(chunk)
    this.size += chunk.length
    if (this.refusal && this.size > MAX_ERROR_BODY) this.onEnd()
    else if (!this.refusal && this.size > this.target.maxMessageSize) this.onOversized()
  }

  onEvent(event: EventSourceMessage): void {
    this.reader?.onEvent?.(event)
  }

  onRetry(millis: number): void {
    this.reader?.onRetry?.(millis)
  }

  onOversized(): void {
    this.finish({ _tag: "Oversized", limit: this.target.maxMessageSize })
  }

  onEnd(): void {
    const { refusal, status } = this
    if (!refusal) {
      if (!this.events) this.reader?.onBody?.(this.text())
      this.finish(undefined)
    } else if (status < 400) {
      this.redirect(first(refusal.location))
    } else {
      const retryAfter = first(refusal["retry-after"])
      const challenge = [refusal["www-authenticate"] ?? []].flat().join(", ") || undefined
      this.finish({ _tag: "HttpError", status, body: this.text().slice(0, MAX_ERROR_BODY), retryAfter, challenge })
    }
  }

  onError(error: Error): void {
    if (this.refusal) this.onEnd()
    else this.finish({ _tag: this.sent ? "Cut" : "Unsent", detail: describe(error) })
  }

  private redirect(location: string | undefined): void {
    const { status, reader } = this
    const keepsBody = (status === 307 || status === 308) && this.redirects < MAX_REDIRECTS
    const path = keepsBody && location ? withinOrigin(this.target.url, this.request.path, location) : undefined
    if (path === undefined || !reader) {
      this.finish({ _tag: "Redirected", status })
      return
    }
    this.abandon()
    this.redirects++
    this.request = { ...this.request, path }
    this.reader = reader
    this.refusal = undefined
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
    const [only] = this.chunks
    return (only && this.chunks.length === 1 ? only : Buffer.concat(this.chunks)).toString()
  }

  private epochMillis(): number {
    return this.target.clock.currentTimeMillisUnsafe()
  }
}

/** An exchange as an effect, which ends when the response does. */
export const exchange = (
  target: HttpTarget,
  jar: Jar,
  request: WireRequest,
  reader?: Omit<Reader, "onDone">
): Effect.Effect<void, Fault> =>
  Effect.callback((resume) => {
    const running = new Exchange(target, jar, request, {
      ...reader,
      onDone: (fault) => resume(fault ? Effect.fail(fault) : Effect.void)
    })
    running.start()
    return Effect.sync(() => running.abandon())
  })

/** An exchange whose body does not matter: a 2xx head is its success. */
export const deliver = (target: HttpTarget, jar: Jar, request: WireRequest): Effect.Effect<void, Fault> =>
  Effect.callback((resume) => {
    const running: Exchange = new Exchange(target, jar, request, {
      onHead: (_, isStream) => {
        if (!isStream) return
        running.linger()
        resume(Effect.void)
      },
      onDone: (fault) => resume(fault ? Effect.fail(fault) : Effect.void)
    })
    running.start()
    return Effect.sync(() => running.abandon())
  })
