import { readRequestBody } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import type { HeaderMap } from "../../../protocol/headers.ts"
import { type HttpRefusal, tooLarge, unreadable } from "./refusal.ts"
import { MAX_UNREAD_BYTES, type Mount, type RoundTrip } from "./roundTrip.ts"

const encoder = new TextEncoder()

/** A web `Request`, whose `Response` is given to `respond`. */
export class WebRoundTrip implements RoundTrip {
  readonly method: string
  readonly headers: RoundTrip["headers"]
  readonly mount: Mount
  isAnswered = false
  corsHeaders: HeaderMap | undefined
  private readonly incoming: Request
  private readonly respond: (response: Response) => void
  private readonly maxUnreadBytes: number
  private stream: ReadableStreamDefaultController<Uint8Array> | undefined
  private goneListeners: Array<() => void> = []
  private isGone = false

  constructor(
    incoming: Request,
    respond: (response: Response) => void,
    mount: Mount,
    maxUnreadBytes = MAX_UNREAD_BYTES
  ) {
    this.maxUnreadBytes = maxUnreadBytes
    this.incoming = incoming
    this.respond = respond
    this.method = incoming.method
    this.headers = { host: new URL(incoming.url).host, ...Object.fromEntries(incoming.headers) }
    this.mount = mount
  }

  get unreadBytes(): number {
    return -(this.stream?.desiredSize ?? 0)
  }

  request(): Request {
    return this.incoming
  }

  text(limit: number): Effect.Effect<string, HttpRefusal> {
    return Effect.flatMap(
      Effect.tryPromise({ try: () => readRequestBody(this.incoming, limit), catch: unreadable }),
      (body) => (body.tooLarge ? Effect.fail(tooLarge("the request body", limit)) : Effect.succeed(body.text))
    )
  }

  reply(status: number, headers: HeaderMap, body?: string): void {
    this.answer(status, headers, body || null)
    this.end()
  }

  open(status: number, headers: HeaderMap): void {
    const source = {
      start: (stream: ReadableStreamDefaultController<Uint8Array>) => {
        this.stream = stream
      },
      cancel: () => {
        this.stream = undefined
        this.leave()
      }
    }
    this.answer(status, headers, new ReadableStream(source, { highWaterMark: 0, size: (chunk) => chunk.byteLength }))
  }

  write(chunk: string | Uint8Array): void {
    if (this.unreadBytes > this.maxUnreadBytes) this.fail(new Error("The reader fell too far behind."))
    else this.stream?.enqueue(typeof chunk === "string" ? encoder.encode(chunk) : chunk)
  }

  /** Breaks off the response, as if the client had left. Its reader gets `reason`. */
  fail(reason: unknown): void {
    this.stream?.error(reason)
    this.stream = undefined
    this.leave()
  }

  end(): void {
    this.stream?.close()
    this.stream = undefined
    if (this.goneListeners.length > 0) this.incoming.signal.removeEventListener("abort", this.leave)
    this.goneListeners = []
  }

  onGone(listener: () => void): void {
    this.goneListeners.push(listener)
    if (this.isGone || this.incoming.signal.aborted) this.leave()
    else this.incoming.signal.addEventListener("abort", this.leave)
  }

  private readonly leave = (): void => {
    const { goneListeners } = this
    this.isGone = true
    this.end()
    for (const listener of goneListeners) listener()
  }

  private answer(status: number, headers: HeaderMap, body: ReadableStream | string | null): void {
    if (this.isAnswered) return
    this.isAnswered = true
    this.respond(new Response(body, { status, headers: { ...this.corsHeaders, ...headers } }))
  }
}
