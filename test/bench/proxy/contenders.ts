/** The proxies as child processes, and a client for each side of them. */
import { execFileSync, fork } from "node:child_process"
import { on, once } from "node:events"
import { existsSync, mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { createInterface } from "node:readline"
import { fileURLToPath } from "node:url"
import { Pool } from "undici"

const here = (path: string): string => fileURLToPath(new URL(path, import.meta.url))

export const OURS = here("../../../dist/cli/bin.js")
export const SUPERGATEWAY = here("peers/node_modules/supergateway/dist/index.js")
export const MCP_REMOTE = here("peers/node_modules/mcp-remote/dist/proxy.js")

export const installPeers = (): void => {
  if (!existsSync(MCP_REMOTE)) execFileSync("npm", ["ci", "--ignore-scripts"], { cwd: here("peers"), stdio: "inherit" })
}

export const startProxy = (program: string, args: ReadonlyArray<string>) => {
  const home = mkdtempSync(join(tmpdir(), "mcp-sessions-bench-"))
  const child = fork(program, args, {
    execArgv: ["--require", here("probe.cjs")],
    env: { PATH: process.env.PATH, HOME: home },
    stdio: ["pipe", "pipe", "ignore", "ipc"]
  })
  const exited = once(child, "exit")
  const told = async (member: string): Promise<any> => {
    for await (const [message] of on(child, "message", { close: ["exit"] })) if (member in message) return message
    throw new Error(`${program} exited`)
  }
  return {
    child,
    port: async (): Promise<number> => (await told("port")).port,
    /** CPU in microseconds since its start, and its resident memory in bytes. Its children do not count. */
    usage: (): Promise<{ cpu: number; rss: number }> => {
      child.send("usage")
      return told("cpu")
    },
    [Symbol.asyncDispose]: async () => {
      child.kill("SIGKILL")
      await exited
      rmSync(home, { recursive: true, force: true })
    }
  }
}

export type Running = ReturnType<typeof startProxy>

/** Sends a message, and for a request gives its result. */
export type Send = (message: { id?: number; method: string; params?: object }) => Promise<any>

const resultOf = (reply: any): unknown => reply.result ?? Promise.reject(new Error(JSON.stringify(reply)))

export const overStdio = ({ child }: Running): Send => {
  const waiting = new Map<unknown, (reply: unknown) => void>()
  createInterface(child.stdout!).on("line", (line) => {
    const reply = JSON.parse(line)
    waiting.get(reply.id)?.(resultOf(reply))
    waiting.delete(reply.id)
  })
  return async (message) => {
    child.stdin!.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`)
    return message.id === undefined ? undefined : new Promise((resolve) => waiting.set(message.id, resolve))
  }
}

export const socketsTo = (port: number): Pool => new Pool(`http://127.0.0.1:${port}`, { connections: 32 })

export const overHttp = (sockets: Pool): Send => {
  const headers: Record<string, string> = {
    "content-type": "application/json",
    accept: "application/json, text/event-stream"
  }
  return async (message) => {
    const body = JSON.stringify({ jsonrpc: "2.0", ...message })
    const response = await sockets.request({ method: "POST", path: "/mcp", headers, body })
    const text = await response.body.text()
    headers["mcp-session-id"] ??= String(response.headers["mcp-session-id"])
    return message.id === undefined
      ? undefined
      : resultOf(JSON.parse(text.slice(text.indexOf("{", text.lastIndexOf("\ndata:")))))
  }
}

let ids = 0

export const initialize = (send: Send): Promise<unknown> => {
  const params = { protocolVersion: "2025-11-25", capabilities: {}, clientInfo: { name: "bench", version: "1.0.0" } }
  return send({ id: ++ids, method: "initialize", params })
}

export const open = async (send: Send): Promise<Send> => {
  await initialize(send)
  await send({ method: "notifications/initialized" })
  return send
}

export const echo = async (send: Send, text = `call ${ids}`): Promise<void> => {
  const { content } = await send({ id: ++ids, method: "tools/call", params: { name: "echo", arguments: { text } } })
  if (content[0].text !== text) throw new Error("A call got the wrong result")
}

/** Runs `task` this many times, `callers` at once. */
export const repeat = async (times: number, callers: number, task: () => Promise<unknown>): Promise<void> => {
  let left = times
  const caller = async (): Promise<void> => {
    while (left-- > 0) await task()
  }
  await Promise.all(Array.from({ length: callers }, caller))
}
