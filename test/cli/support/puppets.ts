/** The server of `programs/puppet.mjs`, on each transport. */
import { randomUUID } from "node:crypto"
import { once } from "node:events"
import { readFileSync, writeFileSync } from "node:fs"
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http"
import type { AddressInfo } from "node:net"
import { join, resolve } from "node:path"
import { text as readText } from "node:stream/consumers"
import { onTestFinished } from "vitest"
import { isRunning } from "../../support/processes.ts"
import { makePuppet } from "../programs/puppet.mjs"
import { scratch } from "./command.ts"

export type Transport = "http" | "sse" | "stdio"
export type Era = "legacy" | "modern"

export interface Received {
  readonly session: string
  readonly text: string
  readonly message: any
  readonly headers?: IncomingHttpHeaders
}

export interface Puppet {
  /** The command's last arguments. */
  readonly target: ReadonlyArray<string>
  /** For a config file. */
  readonly entry: object
  /** All that it has been sent, or only the messages with this method. */
  readonly received: (method?: string) => Array<Received>
  /** The sessions that it has, or its processes that run. */
  readonly sessions: () => Array<string>
  /** Forgets its sessions, or kills its processes. */
  readonly forget: () => void
}

interface Options {
  readonly eras?: Era | "both"
  /** The members of a question that it asks as soon as a handshake is over. */
  readonly greeting?: string
  /** Over HTTP: answers a request in the server's place, if it gives true. */
  readonly intercept?: (headers: IncomingHttpHeaders, response: ServerResponse) => boolean
  readonly port?: number
  /** Over HTTP: what it lists. */
  readonly tools?: ReadonlyArray<object>
}

const only = (all: Array<Omit<Received, "message">>, method?: string): Array<Received> =>
  all
    .map((each) => ({ ...each, message: JSON.parse(each.text) }))
    .filter(({ message }) => !method || message.method === method)

const onStdio = ({ eras = "legacy", greeting = "" }: Options): Puppet => {
  const journal = join(scratch(), "journal")
  writeFileSync(journal, "")
  const args = [resolve("test/cli/programs/puppet.mjs"), eras, journal, greeting]
  const lines = () => readFileSync(journal, "utf8").split("\n").slice(0, -1)
  const received = (method?: string) =>
    only(
      lines().map((line) => JSON.parse(line)),
      method
    )
  const sessions = () => [...new Set(received().map(({ session }) => session))].filter((pid) => isRunning(Number(pid)))
  const forget = () => sessions().forEach((pid) => process.kill(Number(pid), "SIGKILL"))
  return {
    target: ["--", process.execPath, ...args],
    entry: { command: process.execPath, args },
    received,
    sessions,
    forget
  }
}

const STREAM = { "content-type": "text/event-stream" }
const event = (text: string): string => `event: message\ndata: ${text}\n\n`

const onHttp = async (
  isSse: boolean,
  { eras = "legacy", greeting, intercept, tools, port = 0 }: Options
): Promise<Puppet> => {
  const journal: Array<Omit<Received, "message">> = []
  const sessions = new Map<string, ReturnType<typeof open>>()
  const open = (name: string) => {
    const unsent: Array<string> = []
    const responses = new Set<ServerResponse>()
    let stream: ServerResponse | undefined
    const sendUnasked = (text: string) => (stream ? stream.write(event(text)) : unsent.push(text))
    const crash = () => {
      sessions.delete(name)
      for (const response of responses) response.destroy()
    }
    const listen = (response: ServerResponse) => {
      stream = response
      unsent.splice(0).forEach(sendUnasked)
    }
    return {
      take: makePuppet({ name, eras, sendUnasked, crash, greeting, tools }),
      responses,
      listen,
      crash,
      sendUnasked
    }
  }
  const sessionless = open("none")

  const server = createServer(async (request, response) => {
    const { method, headers } = request
    const text = await readText(request)
    if (intercept?.(headers, response)) return
    const given = isSse ? new URL(request.url!, "http://puppet").searchParams.get("id") : headers["mcp-session-id"]
    const begins =
      !given && (isSse ? method === "GET" : eras !== "modern" && JSON.parse(text || "{}").method === "initialize")
    const id = begins ? randomUUID() : String(given ?? "none")
    if (begins) sessions.set(id, open(id))
    const session = id === "none" && !isSse ? sessionless : sessions.get(id)
    if (!session) return response.writeHead(404).end("Session not found")
    session.responses.add(response.on("close", () => session.responses.delete(response)))
    if (method === "DELETE") {
      response.end(session.crash)
    } else if (method === "GET") {
      response.writeHead(200, STREAM).write(isSse ? `event: endpoint\ndata: /messages?id=${id}\n\n` : ": open\n\n")
      if (isSse) response.on("close", session.crash)
      session.listen(response)
    } else {
      journal.push({ session: id, text, headers })
      const message = JSON.parse(text)
      const hasOwnStream = !isSse && message.id !== undefined && message.method !== undefined
      if (hasOwnStream) response.writeHead(200, { ...STREAM, ...(begins && { "mcp-session-id": id }) }).flushHeaders()
      else response.writeHead(202).end()
      await session.take(text, hasOwnStream ? (each: string) => response.write(event(each)) : session.sendUnasked)
      if (hasOwnStream) response.end()
    }
  })
  await once(server.listen(port, "127.0.0.1"), "listening")
  onTestFinished(() => void server.close().closeAllConnections())
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`
  return {
    target: [url],
    entry: { url },
    received: (method) => only(journal, method),
    sessions: () => [...sessions.keys()],
    forget: () => (isSse ? [...sessions.values()].forEach(({ crash }) => crash()) : sessions.clear())
  }
}

export const startPuppet = async (transport: Transport, options: Options = {}): Promise<Puppet> =>
  transport === "stdio" ? onStdio(options) : onHttp(transport === "sse", options)

/** A config file with these servers, and the arguments that name it. */
export const configOf = (servers: Record<string, Puppet | object>): [flag: string, path: string] => {
  const path = join(scratch(), "mcp.json")
  const entries = Object.entries(servers).map(([name, each]) => [name, "entry" in each ? each.entry : each])
  writeFileSync(path, JSON.stringify({ mcpServers: Object.fromEntries(entries) }))
  return ["--config", path]
}

/** The parameters of a call that has the puppet follow this script. */
export const scripted = (script: object, name = "write") => ({ name, arguments: { script: JSON.stringify(script) } })

export const notification = (method: string, params?: object): string =>
  JSON.stringify({ jsonrpc: "2.0", method, params })
export const logLine = (data: string, level = "info"): string => notification("notifications/message", { level, data })
export const PROGRESS =
  '{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":$token,"progress":1}}'
export const ELICITATION =
  '"method":"elicitation/create","params":{"message":"Sure?","requestedSchema":{"type":"object","properties":{}}}'
