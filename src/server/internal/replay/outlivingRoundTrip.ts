import type { HeaderMap } from "../../../protocol/headers.ts"
import type { RoundTrip } from "../http/roundTrip.ts"

/** The round trip of a call that can be asked for again. Its client has not left when the connection drops, but at `leave`. */
export class OutlivingRoundTrip implements RoundTrip {
  readonly connection: RoundTrip
  readonly method: string
  readonly headers: RoundTrip["headers"]
  mount: RoundTrip["mount"]
  corsHeaders: HeaderMap | undefined
  isUnrun = false
  /** Absent after `leave`. */
  private listeners: Array<() => void> | undefined = []

  constructor(connection: RoundTrip) {
    this.connection = connection
    this.method = connection.method
    this.headers = connection.headers
    this.mount = connection.mount
    this.corsHeaders = connection.corsHeaders
  }

  get path(): string {
    return this.connection.path
  }

  get isAnswered(): boolean {
    return this.connection.isAnswered
  }

  request(): Request {
    return this.connection.request()
  }

  text(limit: number): ReturnType<RoundTrip["text"]> {
    return this.connection.text(limit)
  }

  reply(status: number, headers: HeaderMap, body?: string): void {
    this.connection.reply(status, headers, body)
  }

  open(status: number, headers: HeaderMap): void {
    this.connection.open(status, headers)
  }

  write(chunk: string | Uint8Array, limit?: number): Promise<void> | undefined {
    return this.connection.write(chunk, limit)
  }

  end(): void {
    this.connection.end()
  }

  onGone(listener: () => void): void {
    if (this.listeners) this.listeners.push(listener)
    else listener()
  }

  reportUnrun(): void {
    this.isUnrun = true
  }

  leave(): void {
    const { listeners = [] } = this
    this.listeners = undefined
    for (const listener of listeners) listener()
  }
}
