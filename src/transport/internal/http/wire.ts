/** HTTP requests as callbacks. undici is one implementation, and `FakeServer` another. */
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

export const firstValue = (value: string | Array<string> | undefined): string | undefined =>
  Array.isArray(value) ? value[0] : value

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
