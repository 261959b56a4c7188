/** One request on an undici dispatcher, reported to a `WireSink`. */
import type { Dispatcher } from "undici"
import type { Abandon } from "../channel.ts"
import { parseHeaders } from "./undici.ts"
import type { ResponseHeaders, WireRequest, WireSink } from "./wire.ts"

export const abandoned = new Error("abandoned")

/** `complete`: the whole response was read. `broken`: a part of it was. `unanswered`: none was. */
type Ending = "complete" | "broken" | "unanswered"

/** Called once, before the sink hears of the end. `keepAlive` is the response's header of that name. */
export type Release = (ending: Ending, keepAlive: ResponseHeaders[string]) => void

type Controller = Pick<Dispatcher.DispatchController, "abort">

export class Dispatch implements Dispatcher.DispatchHandler {
  private sink: WireSink | undefined
  private controller: Controller | undefined
  private isAnswered = false
  private keepAlive: ResponseHeaders[string]
  private readonly release: Release

  constructor(sink: WireSink, release: Release) {
    this.sink = sink
    this.release = release
  }

  /** Silence is timed by the pool, so undici's own limits are off. */
  start(dispatcher: Pick<Dispatcher, "dispatch">, origin: string, request: WireRequest): Abandon {
    const { method, path, headers, body = null } = request
    try {
      dispatcher.dispatch({ origin, method, path, headers, body, headersTimeout: 0, bodyTimeout: 0 }, this)
    } catch (error) {
      this.onResponseError(undefined, error as Error)
    }
    return () => {
      if (this.finish(false)) this.controller?.abort(abandoned)
    }
  }

  onRequestStart(controller: Controller): void {
    this.controller = controller
    if (this.sink) this.sink.onSent()
    else controller.abort(abandoned)
  }

  onResponseStart(controller: object, status: number, headers: ResponseHeaders): void {
    // undici would keep these buffers for as long as a GET stream is held: over a kilobyte for each session.
    Reflect.set(controller, "rawHeaders", null)
    if (status < 200) return
    this.isAnswered = true
    this.keepAlive = headers["keep-alive"]
    this.sink?.onHead(status, headers)
  }

  onResponseData(_: unknown, chunk: Buffer): void {
    this.sink?.onData(chunk)
  }

  onResponseEnd(): void {
    this.finish(true)?.onEnd()
  }

  onResponseError(_: unknown, error: Error): void {
    this.finish(false)?.onError(error)
  }

  private finish(isComplete: boolean): WireSink | undefined {
    const { sink } = this
    this.sink = undefined
    if (sink) this.release(isComplete ? "complete" : this.isAnswered ? "broken" : "unanswered", this.keepAlive)
    return sink
  }
}

/** For a dispatcher that is not ours. It may be of undici 5 or 6, as Node 20's and 22's are, which call these methods. */
export class ForeignDispatch extends Dispatch {
  onConnect(abort: Controller["abort"]): void {
    this.onRequestStart({ abort })
  }

  onHeaders(status: number, rawHeaders: Array<Buffer>): boolean {
    this.onResponseStart({}, status, parseHeaders(rawHeaders))
    return true
  }

  onData(chunk: Buffer): boolean {
    this.onResponseData(undefined, chunk)
    return true
  }

  onComplete(): void {
    this.onResponseEnd()
  }

  onError(error: Error): void {
    this.onResponseError(undefined, error)
  }
}
