import { eventOf } from "../../protocol/eventStream.ts"
import type { ResponseHeaders, WireSink } from "../../transport/internal/http/wire.ts"

const toJsonRpc = (message: object): string => JSON.stringify({ jsonrpc: "2.0", ...message })

/** The fake's response to one HTTP request. Once it has ended, been cut or been abandoned, writes to it are ignored. */
export class FakeResponse {
  /** Set by the fault `cut`: the connection is dropped when the answer would have been sent. */
  willBeCut = false
  /** Called if the connection is dropped, by either side, before the response has ended. */
  onDropped: (() => void) | undefined
  private sink: WireSink | undefined
  private isStreaming = false
  private readonly openResponses: Set<FakeResponse>

  /** It stays in `openResponses` until it ends. */
  constructor(sink: WireSink, openResponses: Set<FakeResponse>) {
    this.sink = sink
    this.openResponses = openResponses
    openResponses.add(this)
  }

  get isOpen(): boolean {
    return this.sink !== undefined
  }

  /** Sends a whole response. */
  send(status: number, body = "", headers: ResponseHeaders = {}): void {
    if (this.willBeCut) this.cut()
    this.sink?.onHead(status, headers)
    if (body) this.sink?.onData(Buffer.from(body))
    this.end()
  }

  startStream(): void {
    if (!this.isStreaming) this.sink?.onHead(200, { "content-type": "text/event-stream" })
    this.isStreaming = true
  }

  sendEvent(message: object): void {
    this.startStream()
    this.sink?.onData(Buffer.from(eventOf(toJsonRpc(message))))
  }

  /** Sends the request's result or error, and ends. It goes as JSON, unless an event stream has already begun. */
  answer(message: object, headers?: ResponseHeaders): void {
    if (this.willBeCut) this.cut()
    if (this.isStreaming) this.sendEvent(message)
    else this.send(200, toJsonRpc(message), { "content-type": "application/json", ...headers })
    this.end()
  }

  end(): void {
    this.detach()?.onEnd()
  }

  cut(): void {
    this.drop()?.onError(new Error("ECONNRESET"))
  }

  /** `detach`, for a connection that goes before its response has ended. */
  drop(): WireSink | undefined {
    const sink = this.detach()
    if (sink) this.onDropped?.()
    return sink
  }

  /** Stops all further writes. Only the first call gives the sink, so the client is told of the end at most once. */
  detach(): WireSink | undefined {
    const { sink } = this
    this.sink = undefined
    this.openResponses.delete(this)
    return sink
  }
}
