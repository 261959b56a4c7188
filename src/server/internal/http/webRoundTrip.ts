import { readRequestBody } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import type { Timers } from "../../../core/internal/timers.ts"
import type { HeaderMap } from "../../../protocol/headers.ts"
import { Backlog, PIECE_BYTES, type Sink } from "./backlog.ts"
import { type HttpRefusal, tooLarge, unreadable } from "./refusal.ts"
import { MAX_UNREAD_BYTES, type Mount, type RoundTrip } from "./roundTrip.ts"

const encoder = new TextEncoder()

const QUEUING: QueuingStrategy<Uint8Array> = { highWaterMark: PIECE_BYTES, size: (chunk) => chunk.byteLength }

/** A web `Request`, whose `Response` is given to `respond`. Without `timers`, a slow reader is never disconnected. */
export class WebRoundTrip implements RoundTrip {
  readonly method: string
  readonly headers: RoundTrip["headers"]
  readonly path: string
  mount: Mount
  isAnswered = false
  corsHeaders: HeaderMap | undefined
  private readonly incoming: Request
  private readonly respond: (response: Response) => void
  private readonly timers: Timers | undefined
  private backlog: Backlog | undefined
  private stream: ReadableStreamDefaultController<Uint8Array> | undefined
  private goneListeners: Array<() => void> = []
  private isGone = false

  constructor(incoming: Request, respond: (response: Response) => void, mount: Mount, timers?: Timers) {
    this.timers = timers
    this.incoming = incoming
    this.respond = respond
    this.method = incoming.method
    const { host, pathname } = new URL(incoming.url)
    this.path = pathname
    this.headers = { host, ...Object.fromEntries(incoming.headers) }
    this.mount = mount
  }

  get unreadBytes(): number {
    return (this.backlog?.size ?? 0) + PIECE_BYTES - (this.stream?.desiredSize ?? PIECE_BYTES)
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

  reply(status: number, headers: HeaderMap, body = ""): void {
    if (body.length <= PIECE_BYTES || this.isAnswered) {
      this.answer(status, headers, body || null)
    } else {
      // A framework would hold a whole body for as long as its client does not read.
      this.open(status, { ...headers, "content-length": String(Buffer.byteLength(body)) })
      this.write(body)
    }
    this.end()
  }

  open(status: number, headers: HeaderMap): void {
    if (this.isAnswered) return
    const sink: Sink = {
      write: (piece) => {
        this.stream?.enqueue(typeof piece === "string" ? encoder.encode(piece) : piece)
        return (this.stream?.desiredSize ?? 0) > 0
      },
      end: () => this.close(),
      cut: () => this.fail(new Error("The reader fell too far behind."))
    }
    const backlog = new Backlog(sink, this.timers, this.method)
    this.backlog = backlog
    const source = {
      start: (stream: ReadableStreamDefaultController<Uint8Array>) => {
        this.stream = stream
      },
      // `enqueue` may call `pull`, and the backlog must not be entered again from within its own write.
      pull: () => Promise.resolve().then(() => void ((this.stream?.desiredSize ?? 0) > 0 && backlog.resume())),
      cancel: () => {
        this.stream = undefined
        this.leave()
      }
    }
    this.answer(status, headers, new ReadableStream(source, QUEUING))
  }

  write(chunk: string | Uint8Array, limit = MAX_UNREAD_BYTES): Promise<void> | undefined {
    return this.backlog?.write(chunk, limit)
  }

  /** Breaks off the response, as if the client had left. Its reader gets `reason`. */
  fail(reason: unknown): void {
    this.stream?.error(reason)
    this.stream = undefined
    this.leave()
  }

  end(): void {
    this.backlog?.end()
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
    this.backlog?.discard()
    this.close()
    this.end()
    for (const listener of goneListeners) listener()
  }

  private close(): void {
    this.stream?.close()
    this.stream = undefined
  }

  private answer(status: number, headers: HeaderMap, body: ReadableStream | string | null): void {
    if (this.isAnswered) return
    this.isAnswered = true
    this.respond(new Response(body, { status, headers: { ...this.corsHeaders, ...headers } }))
  }
}
