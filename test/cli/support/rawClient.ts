/** A client that works on text, so that it changes nothing and hides nothing. */
import { createInterface } from "node:readline"
import { EventSourceParserStream } from "eventsource-parser/stream"
import { onTestFinished } from "vitest"
import { eventually, launch, type Running, startProxy } from "./command.ts"
import type { Era } from "./puppets.ts"

export interface Heard {
  readonly text: string
  readonly message: any
}

export interface Reply extends Heard {
  readonly result?: any
  readonly error?: any
  readonly status?: number
  readonly headers?: Headers
}

export const CAPABILITIES = { elicitation: {}, sampling: {}, roots: { listChanged: true } }
export const HELLO = {
  protocolVersion: "2025-11-25",
  capabilities: CAPABILITIES,
  clientInfo: { name: "raw", version: "1" }
}
export const ENVELOPE = {
  "io.modelcontextprotocol/protocolVersion": "2026-07-28",
  "io.modelcontextprotocol/clientInfo": HELLO.clientInfo,
  "io.modelcontextprotocol/clientCapabilities": CAPABILITIES
}

const replyOf = (heard: Heard): Reply => ({ ...heard, result: heard.message.result, error: heard.message.error })

export abstract class RawClient {
  /** The notifications and questions so far. */
  readonly heard: Array<Heard> = []
  /** Gives the members of the answer to a question, or nothing to leave it open. */
  onQuestion: (question: Heard) => string | undefined = () => '"result":{"action":"accept","content":{}}'
  readonly era: Era
  private ids = 0

  constructor(era: Era) {
    this.era = era
  }

  /** Sends a message. For a request, it gives the response. */
  abstract send(text: string): Promise<Reply>

  request(method: string, params?: any, id: unknown = ++this.ids): Promise<Reply> {
    const sent = this.era === "modern" ? { ...params, _meta: { ...ENVELOPE, ...params?._meta } } : params
    return this.send(JSON.stringify({ jsonrpc: "2.0", id, method, params: sent }))
  }

  notify(method: string, params?: object): Promise<Reply> {
    return this.send(JSON.stringify({ jsonrpc: "2.0", method, params }))
  }

  call(params: object = { name: "read" }): Promise<Reply> {
    return this.request("tools/call", params)
  }

  /** Shakes hands, if its era has that. */
  async open(hello: object = HELLO): Promise<this> {
    if (this.era === "modern") return this
    const { error } = await this.request("initialize", hello)
    if (error) throw new Error(error.message)
    await this.notify("notifications/initialized")
    return this
  }

  /** The parameters of what it has heard with this method. */
  paramsOf(method: string): Array<any> {
    return this.heard.filter(({ message }) => message.method === method).map(({ message }) => message.params)
  }

  hear(method: string): Promise<Heard> {
    return eventually(() => {
      const found = this.heard.find(({ message }) => message.method === method)
      if (!found) throw new Error(`No ${method} has come`)
      return found
    })
  }

  /** Gives the message back if it is a response. */
  protected take(text: string): Reply | undefined {
    const heard = { text, message: JSON.parse(text) }
    if (heard.message.method === undefined) return replyOf(heard)
    this.heard.push(heard)
    const answer = heard.message.id === undefined ? undefined : this.onQuestion(heard)
    if (answer) this.send(`{"jsonrpc":"2.0","id":${JSON.stringify(heard.message.id)},${answer}}`).catch(() => {})
    return undefined
  }
}

export class HttpClient extends RawClient {
  url: string
  readonly headers: Record<string, string>
  private readonly gone = new AbortController()

  constructor(url: string, era: Era = "legacy", headers: Record<string, string> = {}) {
    super(era)
    this.url = url
    this.headers = { "content-type": "application/json", accept: "application/json, text/event-stream", ...headers }
    onTestFinished(() => this.vanish())
  }

  async send(body: string): Promise<Reply> {
    const { method, params } = JSON.parse(body)
    const name = method === "tools/call" ? params?.name : method === "resources/read" ? params?.uri : undefined
    const mirrored = { "mcp-protocol-version": "2026-07-28", "mcp-method": method, ...(name && { "mcp-name": name }) }
    const headers = { ...(this.era === "modern" && mirrored), ...this.headers }
    const response = await fetch(this.url, { method: "POST", headers, body, signal: this.gone.signal })
    const id = response.headers.get("mcp-session-id")
    if (id) this.headers["mcp-session-id"] = id
    return { text: "", message: {}, ...(await this.read(response)), status: response.status, headers: response.headers }
  }

  /** Opens its GET stream. */
  async listen(): Promise<this> {
    const response = await fetch(this.url, { headers: this.headers, signal: this.gone.signal })
    if (!response.ok) throw new Error(`The GET got ${response.status}`)
    this.read(response).catch(() => {})
    return this
  }

  async end(): Promise<number> {
    return (await fetch(this.url, { method: "DELETE", headers: this.headers })).status
  }

  /** Drops its connections without a word. */
  vanish(): void {
    this.gone.abort()
  }

  private async read(response: Response): Promise<Reply | undefined> {
    if (response.headers.get("content-type") !== "text/event-stream") {
      const text = await response.text()
      return text ? this.take(text) : undefined
    }
    let reply: Reply | undefined
    const events = response.body!.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream())
    for await (const { data } of events) reply = this.take(data) ?? reply
    return reply
  }
}

export class StdioClient extends RawClient {
  readonly proxy: Running
  /** The responses that answer none of its requests. */
  readonly strays: Array<Reply> = []
  private readonly waiting = new Map<unknown, (reply: Reply) => void>()

  constructor(args: ReadonlyArray<string>, era: Era = "legacy", env?: NodeJS.ProcessEnv) {
    super(era)
    this.proxy = launch(["proxy", ...args], env)
    createInterface(this.proxy.child.stdout).on("line", (line) => {
      const reply = this.take(line)
      if (reply) (this.waiting.get(reply.message.id) ?? ((stray) => this.strays.push(stray)))(reply)
    })
  }

  send(text: string): Promise<Reply> {
    const { id, method } = JSON.parse(text)
    this.proxy.child.stdin.write(`${text}\n`)
    if (id === undefined || method === undefined) return Promise.resolve({ text: "", message: {} })
    return new Promise((resolve) => this.waiting.set(id, resolve))
  }
}

export type Front = "http" | "stdio"

/** A proxy with these arguments, and one client of it that has not shaken hands yet. */
export const behind = async (
  front: Front,
  args: ReadonlyArray<string>,
  era: Era = "legacy",
  env?: NodeJS.ProcessEnv
) => {
  if (front === "stdio") {
    const client = new StdioClient(args, era, env)
    return { client: client as RawClient, proxy: client.proxy }
  }
  const proxy = await startProxy(args, env)
  return { client: new HttpClient(proxy.url, era) as RawClient, proxy: proxy as Running }
}

/** `behind`, with a client that has shaken hands and hears what is said between calls. */
export const connected = async (...given: Parameters<typeof behind>) => {
  const { client, proxy } = await behind(...given)
  await client.open()
  if (client instanceof HttpClient && client.era === "legacy") await client.listen()
  return { client, proxy }
}
