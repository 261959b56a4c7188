/** HTTP requests as callbacks. undici is one implementation, and `FakeServer` another. */
import type { Socket } from "node:net"
import { Effect, type Scope } from "effect"
import { buildConnector, Client, type Dispatcher } from "undici"
import type { HeaderMap } from "../../../protocol/headers.ts"
import type { Abandon } from "../channel.ts"

export interface WireRequest {
  readonly method: "GET" | "POST" | "DELETE"
  /** Set after a redirect from the endpoint's `http` origin to its `https` one. */
  readonly origin?: string | undefined
  readonly path: string
  readonly headers: HeaderMap
  readonly body: string | undefined
}

export type ResponseHeaders = Readonly<Record<string, string | Array<string> | undefined>>

/** Nothing is called after `onEnd` or `onError`, or after the request was abandoned. */
export interface WireSink {
  /** The request is about to be written. */
  onSent(): void
  onHead(status: number, headers: ResponseHeaders): void
  onData(chunk: Buffer): void
  onEnd(): void
  onError(error: Error): void
}

export type Wire = (request: WireRequest, sink: WireSink) => Abandon

const abandoned = new Error("abandoned")

class Dispatch implements Dispatcher.DispatchHandler {
  private sink: WireSink | undefined
  private controller: Dispatcher.DispatchController | undefined
  private readonly release: (reusable: boolean) => void

  constructor(sink: WireSink, release: (reusable: boolean) => void) {
    this.sink = sink
    this.release = release
  }

  /** Silence is timed by the pool, so undici's own limits are off. */
  start(dispatcher: Dispatcher, origin: string, { method, path, headers, body }: WireRequest): Abandon {
    try {
      dispatcher.dispatch(
        { origin, method, path, headers, body: body ?? null, headersTimeout: 0, bodyTimeout: 0 },
        this
      )
    } catch (error) {
      this.onResponseError(undefined, error as Error)
    }
    return () => {
      if (this.finish(false)) this.controller?.abort(abandoned)
    }
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.controller = controller
    if (this.sink) this.sink.onSent()
    else controller.abort(abandoned)
  }

  onResponseStart(controller: Dispatcher.DispatchController, status: number, headers: ResponseHeaders): void {
    // undici would keep these buffers for as long as a GET stream is held: over a kilobyte for each session.
    Reflect.set(controller, "rawHeaders", null)
    if (status >= 200) this.sink?.onHead(status, headers)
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

  private finish(reusable: boolean): WireSink | undefined {
    const { sink } = this
    this.sink = undefined
    if (sink) this.release(reusable)
    return sink
  }
}

/** Through the user's dispatcher, which stays theirs to close. */
export const overDispatcher =
  (dispatcher: Dispatcher, origin: string): Wire =>
  (request, sink) =>
    new Dispatch(sink, () => {}).start(dispatcher, origin, request)

/** Middleboxes drop quiet sockets without a word, so none is reused after this long, whatever the server offers. */
const MAX_KEEP_ALIVE = 30_000

/**
 * Over sockets of our own, which close with the scope. undici's `Pool` walks every connection to find a free one,
 * and cannot stop a connect. Here free ones are a stack, so thousands of held streams cost a call nothing.
 */
export const overSockets = (origin: string): Effect.Effect<Wire, never, Scope.Scope> =>
  Effect.gen(function* () {
    const connector = buildConnector({})
    const all = new Set<Client>()
    const connecting = new Map<Client, Socket>()
    const free: Array<Client> = []

    const discard = (client: Client): void => {
      if (!all.delete(client)) return
      client.destroy(abandoned, () => {})
      connecting.get(client)?.destroy(abandoned)
    }

    const create = (): Client => {
      const client: Client = new Client(origin, {
        keepAliveMaxTimeout: MAX_KEEP_ALIVE,
        connect: (options, done) => {
          const socket: unknown = connector(options, (...outcome) => {
            connecting.delete(client)
            done(...outcome)
          })
          connecting.set(client, socket as Socket)
        }
      })
      client.on("disconnect", () => {
        const index = free.indexOf(client)
        if (index < 0) return
        free.splice(index, 1)
        discard(client)
      })
      all.add(client)
      return client
    }

    yield* Effect.addFinalizer(() => Effect.sync(() => all.forEach(discard)))
    return (request, sink) => {
      const client = free.pop() ?? create()
      const release = (reusable: boolean): unknown => (reusable ? free.push(client) : discard(client))
      return new Dispatch(sink, release).start(client, origin, request)
    }
  })
