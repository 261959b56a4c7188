import type { IncomingMessage, ServerResponse } from "node:http"
import { Effect } from "effect"
import { type Exchange, MAX_UNREAD_BYTES, type Mount, type ResponseHeaders } from "./exchange.ts"
import { type Refusal, tooLarge, unreadable } from "./refusal.ts"

const urlOf = ({
  headers,
  url = "/",
  originalUrl = url,
  socket
}: IncomingMessage & { originalUrl?: string }): string => {
  const scheme = "encrypted" in socket ? "https" : "http"
  const claimed = `${scheme}://${headers.host ?? headers[":authority"]}${originalUrl}`
  return URL.canParse(claimed) && !headers.host?.includes("@") ? claimed : `${scheme}://localhost/`
}

export class NodeExchange implements Exchange {
  readonly method: string
  readonly headers: Exchange["headers"]
  readonly mount: Mount
  extraHeaders: ResponseHeaders | undefined
  private readonly incoming: IncomingMessage
  private readonly outgoing: ServerResponse
  private web: Request | undefined

  constructor(incoming: IncomingMessage, outgoing: ServerResponse, mount: Mount) {
    this.incoming = incoming
    this.outgoing = outgoing
    this.method = incoming.method ?? ""
    this.headers = incoming.headers as Exchange["headers"]
    this.mount = mount
  }

  get isAnswered(): boolean {
    return this.outgoing.headersSent
  }

  request(): Request {
    if (this.web) return this.web
    this.web = new Request(urlOf(this.incoming), { method: this.method })
    // Appending skips the conversions that the constructor would run on every header.
    const { headers } = this.web
    for (const name in this.headers) if (name[0] !== ":") headers.append(name, String(this.headers[name]))
    return this.web
  }

  text(limit: number): Effect.Effect<string, Refusal> {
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
      incoming.on("end", () => resume(Effect.succeed(take())))
      incoming.on("close", () => incoming.readableEnded || resume(Effect.fail(unreadable())))
    })
  }

  reply(status: number, headers: ResponseHeaders, body = ""): void {
    if (this.isAnswered) {
      this.end()
      return
    }
    this.outgoing.writeHead(status, { ...this.extraHeaders, ...headers, "content-length": Buffer.byteLength(body) })
    this.outgoing.end(body)
  }

  open(status: number, headers: ResponseHeaders): void {
    if (!this.isAnswered) this.outgoing.writeHead(status, { ...this.extraHeaders, ...headers }).flushHeaders()
  }

  write(chunk: string | Uint8Array): void {
    const { outgoing } = this
    if (outgoing.writableLength > MAX_UNREAD_BYTES) outgoing.destroy()
    else if (!outgoing.writableEnded) outgoing.write(chunk)
  }

  end(): void {
    this.outgoing.end()
  }

  onGone(listener: () => void): void {
    const { outgoing } = this
    if (outgoing.destroyed) listener()
    else outgoing.on("close", () => outgoing.writableEnded || listener())
  }
}
