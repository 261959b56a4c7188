import { readRequestBody } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import { type Exchange, MAX_UNREAD_BYTES, type Mount, type ResponseHeaders } from "./exchange.ts"
import { type Refusal, tooLarge, unreadable } from "./refusal.ts"

const encoder = new TextEncoder()

export class WebExchange implements Exchange {
  readonly method: string
  readonly headers: Exchange["headers"]
  readonly mount: Mount
  isAnswered = false
  extraHeaders: ResponseHeaders | undefined
  private readonly incoming: Request
  private readonly respond: (response: Response) => void
  private stream: ReadableStreamDefaultController<Uint8Array> | undefined
  private listener: (() => void) | undefined
  private gone = false

  constructor(incoming: Request, respond: (response: Response) => void, mount: Mount) {
    this.incoming = incoming
    this.respond = respond
    this.method = incoming.method
    this.headers = { host: new URL(incoming.url).host, ...Object.fromEntries(incoming.headers) }
    this.mount = mount
  }

  request(): Request {
    return this.incoming
  }

  text(limit: number): Effect.Effect<string, Refusal> {
    return Effect.flatMap(
      Effect.tryPromise({ try: () => readRequestBody(this.incoming, limit), catch: unreadable }),
      (body) => (body.tooLarge ? Effect.fail(tooLarge("the request body", limit)) : Effect.succeed(body.text))
    )
  }

  reply(status: number, headers: ResponseHeaders, body?: string): void {
    this.answer(status, headers, body || null)
    this.end()
  }

  open(status: number, headers: ResponseHeaders): void {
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
    if (!this.stream) return
    if ((this.stream.desiredSize ?? 0) >= -MAX_UNREAD_BYTES) {
      this.stream.enqueue(typeof chunk === "string" ? encoder.encode(chunk) : chunk)
      return
    }
    this.stream.error(new Error("The reader fell too far behind."))
    this.stream = undefined
    this.leave()
  }

  end(): void {
    this.stream?.close()
    this.stream = undefined
    if (this.listener) this.incoming.signal.removeEventListener("abort", this.leave)
    this.listener = undefined
  }

  onGone(listener: () => void): void {
    this.listener = listener
    if (this.gone || this.incoming.signal.aborted) this.leave()
    else this.incoming.signal.addEventListener("abort", this.leave)
  }

  private readonly leave = (): void => {
    const { listener } = this
    this.gone = true
    this.end()
    listener?.()
  }

  private answer(status: number, headers: ResponseHeaders, body: ReadableStream | string | null): void {
    if (this.isAnswered) return
    this.isAnswered = true
    this.respond(new Response(body, { status, headers: { ...this.extraHeaders, ...headers } }))
  }
}
