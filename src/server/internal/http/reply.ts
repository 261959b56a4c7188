import type { JSONRPCMessage } from "@modelcontextprotocol/server"
import { Effect, Latch } from "effect"
import type { Exchange, ResponseHeaders } from "./exchange.ts"

const STREAM_HEADERS = {
  "content-type": "text/event-stream",
  "cache-control": "no-cache, no-transform",
  "x-accel-buffering": "no"
}

export const eventOf = (json: string): string => `event: message\ndata: ${json}\n\n`

/** Often enough for the idle timeouts of proxies, which start at 30 seconds. */
const KEEP_ALIVE_INTERVAL = 10_000

/** The replies that are open. One timer keeps them all alive, and stops when there are none, so a process can exit. */
export class Replies {
  private readonly open = new Set<Reply>()
  private readonly needed = Latch.makeUnsafe(false)

  readonly keepAlive: Effect.Effect<never> = Effect.forever(
    Effect.map(this.needed.whenOpen(Effect.sleep(KEEP_ALIVE_INTERVAL)), () => {
      for (const reply of this.open) reply.keepAlive()
      if (this.open.size === 0) this.needed.closeUnsafe()
    })
  )

  add(reply: Reply): void {
    this.open.add(reply)
    this.needed.openUnsafe()
  }

  delete(reply: Reply): void {
    this.open.delete(reply)
  }
}

/** An answer that is plain JSON if it is a single prompt message, and otherwise becomes an event stream. */
export class Reply {
  private readonly exchange: Exchange
  private readonly replies: Replies
  private readonly headers: ResponseHeaders
  private streaming = false
  private quiet = false

  constructor(exchange: Exchange, replies: Replies, headers: ResponseHeaders) {
    this.exchange = exchange
    this.replies = replies
    this.headers = headers
    replies.add(this)
  }

  /** Starts the stream with a comment, since some frameworks send no headers until there is a body. */
  begin(): void {
    this.write(": open\n\n")
  }

  send(message: JSONRPCMessage | string): void {
    this.write(eventOf(typeof message === "string" ? message : JSON.stringify(message)))
  }

  /** Ends it, with a last message in JSON or without. */
  end(json?: string): void {
    this.replies.delete(this)
    if (this.exchange.isAnswered && !this.streaming) return
    if (json !== undefined && !this.streaming) {
      this.exchange.reply(200, { "content-type": "application/json", ...this.headers }, json)
      return
    }
    if (json === undefined) this.stream()
    else this.send(json)
    this.exchange.end()
  }

  keepAlive(): void {
    if (this.quiet) this.write(": keepalive\n\n")
    this.quiet = true
  }

  private stream(): void {
    if (this.streaming) return
    this.streaming = true
    this.exchange.open(200, { ...STREAM_HEADERS, ...this.headers })
  }

  private write(chunk: string): void {
    this.stream()
    this.quiet = false
    this.exchange.write(chunk)
  }
}
