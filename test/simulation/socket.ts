/** The pool's end of one request. It keeps the contract of `Wire`, and records what the pool sent and was told. */
import { Latch } from "effect"
import type { WireRequest, WireSink } from "../../src/transport/internal/http/wire.ts"
import { CALL_HEADER, ENTRY_HEADER, OWNER_HEADER, userOf, WHO_HEADER } from "./accounts.ts"
import type { Process, Request } from "./history.ts"
import type { World } from "./world.ts"

/** How the ids begin of the events that the gateway keeps for a resume. */
export const REPLAY_ID = "replay-"

/** Where a host's reply goes. */
export type Outlet = Pick<Socket, "name" | "closed" | "head" | "data" | "end" | "refuse" | "fail">

export class Socket {
  readonly name: string
  readonly record: Request
  /** Opens when either end has let go. */
  readonly closed = Latch.makeUnsafe()
  private readonly world: World
  private sink: WireSink | undefined

  constructor(world: World, pool: Process, { method, headers, body }: WireRequest, sink: WireSink) {
    const message = body === undefined ? undefined : JSON.parse(body)
    const isResume = headers["last-event-id"]?.startsWith(REPLAY_ID)
    this.world = world
    this.sink = sink
    this.name = world.name("request")
    this.record = {
      pool,
      from: world.moment(),
      method: message?.method ?? (isResume ? "resume" : method),
      who: headers[WHO_HEADER],
      user: userOf(headers.authorization),
      token: message?.params?.arguments?.request,
      headerToken: headers[CALL_HEADER],
      sessionId: headers["mcp-session-id"],
      hasEventId: "last-event-id" in headers,
      entry: headers[ENTRY_HEADER],
      owner: headers[OWNER_HEADER]
    }
    world.history.requests.push(this.record)
    const { who, token, sessionId } = this.record
    world.note([this.name, pool.name, this.record.method, token, who, sessionId].filter(Boolean).join(" "))
  }

  get isOpen(): boolean {
    return this.sink !== undefined
  }

  sent(): void {
    this.sink?.onSent()
  }

  head(status: number, headers: Record<string, string>): void {
    if (!this.sink) return
    const { record } = this
    record.status = status
    if (record.method === "initialize") record.grantedSessionId = headers["mcp-session-id"]
    this.world.note(`${this.name} gets ${status} ${record.grantedSessionId ?? ""}`.trim())
    this.sink.onHead(status, headers)
  }

  /** In two pieces, as a socket may. */
  data(given: Buffer): void {
    const { method, who, entry } = this.record
    // The hosts give everybody the same tools, so this marks whose list it is.
    const marked = (): string => given.toString().replace('"inputSchema"', `"title":"${who} ${entry}","inputSchema"`)
    const chunk = entry && method === "tools/list" ? Buffer.from(marked()) : given
    if (this.sink && /"(result|error)":/.test(chunk.toString())) this.record.answered = true
    this.sink?.onData(chunk.subarray(0, chunk.length >> 1))
    this.sink?.onData(chunk.subarray(chunk.length >> 1))
  }

  end(): void {
    this.release()?.onEnd()
  }

  /** A whole answer from the gateway. */
  refuse(status: number, headers: Record<string, string> = {}): void {
    this.head(status, headers)
    this.end()
  }

  fail(code: "ECONNREFUSED" | "ECONNRESET"): void {
    if (this.sink) this.world.note(`${this.name} ${code}`)
    this.release()?.onError(Object.assign(new Error(code), { code }))
  }

  abandon(): void {
    if (this.release()) this.world.note(`${this.name} is abandoned`)
  }

  private release(): WireSink | undefined {
    const { sink } = this
    this.sink = undefined
    this.record.to ??= this.world.moment()
    this.closed.openUnsafe()
    return sink
  }
}
