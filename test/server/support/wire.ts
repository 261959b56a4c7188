/** A client with no habits of its own, for tests that care about the exact request and status. */
export type Send = (request: Request) => Promise<Response>

export interface Answer {
  readonly status: number
  readonly headers: Headers
  /** Every message of the body, whether it is JSON or an event stream. */
  readonly messages: ReadonlyArray<any>
  readonly result: any
  readonly error: any
  readonly text: string | undefined
}

export const INITIALIZE = {
  protocolVersion: "2025-11-25",
  capabilities: { elicitation: {} },
  clientInfo: { name: "wire", version: "1.0.0" }
}

export const ENVELOPE = {
  "io.modelcontextprotocol/protocolVersion": "2026-07-28",
  "io.modelcontextprotocol/clientInfo": INITIALIZE.clientInfo,
  "io.modelcontextprotocol/clientCapabilities": {}
}

export const eventsIn = (body: string): Array<any> =>
  [...body.matchAll(/^data: (.+)$/gm)].map(([, data]) => JSON.parse(data!))

export const read = async (response: Response): Promise<Answer> => {
  const body = await response.text()
  const type = response.headers.get("content-type") ?? ""
  const messages = type.includes("event-stream") ? eventsIn(body) : type.includes("json") ? [JSON.parse(body)] : []
  const { result, error } = messages.at(-1) ?? {}
  return {
    status: response.status,
    headers: response.headers,
    messages,
    result,
    error,
    text: result?.content?.[0]?.text
  }
}

let ids = 0

export class Wire {
  readonly send: Send
  readonly url: string
  readonly headers: Record<string, string>
  readonly modern: boolean

  constructor(send: Send, url = "http://localhost/mcp", headers: Record<string, string> = {}, modern = false) {
    this.send = send
    this.url = url
    this.headers = headers
    this.modern = modern
  }

  static to(url: string): Wire {
    return new Wire(fetch, url)
  }

  get sessionId(): string {
    return this.headers["mcp-session-id"]!
  }

  with(headers: Record<string, string>): Wire {
    return new Wire(this.send, this.url, { ...this.headers, ...headers }, this.modern)
  }

  /** The same client, talking to another replica. */
  via(other: Wire): Wire {
    return new Wire(other.send, other.url, this.headers, this.modern)
  }

  in(era: "legacy" | "modern"): Wire {
    return new Wire(this.send, this.url, this.headers, era === "modern")
  }

  raw(init: RequestInit & { headers?: Record<string, string> }): Promise<Response> {
    const accept = "application/json, text/event-stream"
    const headers = { accept, "content-type": "application/json", ...this.headers, ...init.headers }
    return this.send(new Request(this.url, { method: "POST", ...init, headers }))
  }

  async post(message: unknown): Promise<Answer> {
    return read(await this.raw({ body: JSON.stringify(message) }))
  }

  start(method: string, params: any = {}, options: { id?: number | string; signal?: AbortSignal } = {}) {
    const { id = ++ids, signal = null } = options
    const headers = this.modern
      ? { "mcp-protocol-version": "2026-07-28", "mcp-method": method, ...(params.name && { "mcp-name": params.name }) }
      : {}
    const sent = this.modern ? { ...params, _meta: { ...params._meta, ...ENVELOPE } } : params
    return this.raw({ body: JSON.stringify({ jsonrpc: "2.0", id, method, params: sent }), headers, signal })
  }

  async request(...call: Parameters<Wire["start"]>): Promise<Answer> {
    return read(await this.start(...call))
  }

  /** Calls the tool named `agent`. */
  ask(request: string, more: object = {}, options?: Parameters<Wire["start"]>[2]): Promise<Answer> {
    return this.request("tools/call", { name: "agent", arguments: { request, ...more } }, options)
  }

  cancel(requestId: number | string): Promise<Answer> {
    return this.post({ jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId } })
  }

  async open(): Promise<Wire> {
    const { status, headers } = await this.request("initialize", INITIALIZE)
    if (status !== 200) throw new Error(`initialize was answered with ${status}`)
    const session = this.with({ "mcp-session-id": headers.get("mcp-session-id")! })
    await session.post({ jsonrpc: "2.0", method: "notifications/initialized" })
    return session
  }

  async close(): Promise<Answer> {
    return read(await this.raw({ method: "DELETE" }))
  }
}
