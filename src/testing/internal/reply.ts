import type { ResponseHeaders, WireSink } from "../../transport/internal/wire.ts"

/** The server's end of one HTTP exchange. After it has ended, for whatever reason, writes go nowhere. */
export class Reply {
  /** Drop the connection in place of the result. */
  doomed = false
  private sink: WireSink | undefined
  private streaming = false
  private readonly open: Set<Reply>

  constructor(sink: WireSink, open: Set<Reply>) {
    this.sink = sink
    this.open = open
    open.add(this)
  }

  status(status: number, body = "", headers: ResponseHeaders = {}): void {
    if (this.doomed) this.cut()
    this.sink?.onHead(status, headers)
    if (body) this.sink?.onData(Buffer.from(body))
    this.end()
  }

  stream(): void {
    if (!this.streaming) this.sink?.onHead(200, { "content-type": "text/event-stream" })
    this.streaming = true
  }

  event(message: object): void {
    this.stream()
    this.sink?.onData(Buffer.from(`data: ${JSON.stringify({ jsonrpc: "2.0", ...message })}\n\n`))
  }

  /** The last message: as JSON, unless events have gone before it. */
  answer(message: object, headers?: ResponseHeaders): void {
    if (this.doomed) this.cut()
    if (this.streaming) this.event(message)
    else
      this.status(200, JSON.stringify({ jsonrpc: "2.0", ...message }), {
        "content-type": "application/json",
        ...headers
      })
    this.end()
  }

  end(): void {
    this.detach()?.onEnd()
  }

  cut(): void {
    this.detach()?.onError(new Error("ECONNRESET"))
  }

  detach(): WireSink | undefined {
    const { sink } = this
    this.sink = undefined
    this.open.delete(this)
    return sink
  }
}
