import type { IncomingMessage, ServerResponse } from "node:http"
import { Effect } from "effect"
import type { Timers } from "../../../core/internal/timers.ts"
import type { HeaderMap } from "../../../protocol/headers.ts"
import { Backlog, PIECE_BYTES, type Sink } from "./backlog.ts"
import { type HttpRefusal, tooLarge, unreadable } from "./refusal.ts"
import { MAX_UNREAD_BYTES, type Mount, type RoundTrip } from "./roundTrip.ts"

/** Express takes the path at which a handler is mounted off `url`, and keeps the whole in `originalUrl`. */
type Incoming = IncomingMessage & { readonly originalUrl?: string }

/** The client chooses `Host` and the path, so they may make no URL, or one with credentials, which `Request` refuses. */
const requestOf = (incoming: Incoming, method: string): Request => {
  const { headers, url = "/", originalUrl = url, socket } = incoming
  const scheme = "encrypted" in socket ? "https" : "http"
  try {
    return new Request(`${scheme}://${headers.host ?? headers[":authority"]}${originalUrl}`, { method })
  } catch {
    return new Request(`${scheme}://localhost/`, { method })
  }
}

/** Runs a step of a request: the work that follows its body, or the write of its whole response. */
export type Schedule = (step: () => void) => unknown

const atOnce: Schedule = (step) => step()

/** Node's request and response objects, of HTTP/1 or of the compatibility API of HTTP/2. */
export class NodeRoundTrip implements RoundTrip {
  readonly method: string
  readonly headers: RoundTrip["headers"]
  mount: Mount
  corsHeaders: HeaderMap | undefined
  private readonly incoming: IncomingMessage
  private readonly outgoing: ServerResponse
  private readonly timers: Timers
  private readonly schedule: Schedule
  private web: Request | undefined
  private backlog: Backlog | undefined
  private isEnding = false
  private isGone = false

  constructor(incoming: IncomingMessage, outgoing: ServerResponse, mount: Mount, timers: Timers, schedule = atOnce) {
    this.schedule = schedule
    this.timers = timers
    this.incoming = incoming
    this.outgoing = outgoing
    this.method = incoming.method ?? ""
    this.headers = incoming.headers as RoundTrip["headers"]
    this.mount = mount
  }

  get path(): string {
    const { url = "/", originalUrl = url }: Incoming = this.incoming
    return originalUrl.split("?", 1)[0] as string
  }

  get isAnswered(): boolean {
    return this.outgoing.headersSent
  }

  request(): Request {
    if (this.web) return this.web
    this.web = requestOf(this.incoming, this.method)
    // Appending skips the conversions that the constructor would run on every header.
    const { headers } = this.web
    for (const name in this.headers) if (name[0] !== ":") headers.append(name, String(this.headers[name]))
    return this.web
  }

  text(limit: number): Effect.Effect<string, HttpRefusal> {
    const { incoming } = this
    return Effect.callback((resume) => {
      if (!incoming.readable) return resume(Effect.fail(unreadable()))
      let chunks: Array<Buffer> = []
      let size = 0
      const take = (): string => {
        const body = chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks)
        chunks = []
        return body.toString()
      }
      // Past the limit the rest is read and dropped: closing on a client that is still sending would lose the answer.
      incoming.on("data", (chunk: Buffer | string) => {
        if (size > limit) return
        const bytes = typeof chunk === "string" ? Buffer.from(chunk) : chunk
        size += bytes.length
        if (size <= limit) return void chunks.push(bytes)
        chunks = []
        resume(Effect.fail(tooLarge("the request body", limit)))
      })
      incoming.on("end", () => this.schedule(() => resume(Effect.succeed(take()))))
      incoming.on("close", () => incoming.readableEnded || resume(Effect.fail(unreadable())))
    })
  }

  reply(status: number, headers: HeaderMap, body = ""): void {
    if (this.isAnswered) {
      this.end()
      return
    }
    this.outgoing.writeHead(status, { ...this.corsHeaders, ...headers, "content-length": Buffer.byteLength(body) })
    if (body.length <= PIECE_BYTES) {
      this.isEnding = true
      this.schedule(() => this.outgoing.end(body))
      return
    }
    this.write(body)
    this.end()
  }

  open(status: number, headers: HeaderMap): void {
    if (!this.isAnswered) this.outgoing.writeHead(status, { ...this.corsHeaders, ...headers }).flushHeaders()
  }

  write(chunk: string | Uint8Array, limit = MAX_UNREAD_BYTES): Promise<void> | undefined {
    if (this.hasEnded) return undefined
    this.backlog ??= this.makeBacklog()
    return this.backlog.write(chunk, limit)
  }

  end(): void {
    if (this.isEnding) return
    this.isEnding = true
    if (this.backlog) this.backlog.end()
    else this.outgoing.end()
  }

  onGone(listener: () => void): void {
    const onClose = (): void => {
      // An earlier listener may have ended the response since the client left.
      this.isGone ||= !this.hasEnded
      if (this.isGone) listener()
    }
    if (this.isDisconnected) {
      this.isGone ||= !this.hasEnded
      listener()
    } else {
      this.outgoing.on("close", onClose)
    }
  }

  /** A response of HTTP/2 has no `destroyed`. There, `socket` stands for the request's own stream. */
  private get isDisconnected(): boolean {
    return this.outgoing.destroyed || this.incoming.socket?.destroyed
  }

  private get hasEnded(): boolean {
    return this.isEnding || this.outgoing.writableEnded
  }

  private makeBacklog(): Backlog {
    const { outgoing } = this
    const sink: Sink = {
      // The stand-in responses of serverless adapters give nothing, and never emit `drain`.
      write: (piece) => outgoing.writableEnded || outgoing.write(piece) !== false,
      end: () => outgoing.end(),
      cut: () => outgoing.destroy()
    }
    const backlog = new Backlog(sink, this.timers, this.method)
    outgoing.on("drain", () => backlog.resume()).on("close", () => backlog.discard())
    if (this.isDisconnected) backlog.discard()
    return backlog
  }
}
