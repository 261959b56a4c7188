// A stdio server that misbehaves in the ways that its arguments name.
import { spawn } from "node:child_process"
import { writeFileSync } from "node:fs"
import { createInterface } from "node:readline"

const has = (flag) => process.argv.includes(flag)
const send = (message) => process.stdout.write(`${JSON.stringify({ ...message, jsonrpc: "2.0" })}\n`)
const say = (id, text) => send({ result: { content: [{ type: "text", text: String(text) }] }, id })
const STUBBORN = "process.on('SIGTERM', () => {}); setTimeout(() => {}, 60000)"

if (process.env.PID_FILE) writeFileSync(process.env.PID_FILE, String(process.pid))
if (has("banner")) process.stdout.write('Welcome!\n{"level":"info"}\n\n')
if (has("crash")) {
  console.error(`no licence for ${process.env.API_KEY}`)
  process.exit(3)
}
if (has("stubborn")) {
  process.on("SIGTERM", () => {})
  setTimeout(() => {}, 60_000)
}
const grandchild = has("grandchild") ? spawn(process.execPath, ["-e", STUBBORN], { stdio: "inherit" }) : undefined
grandchild?.unref()
let cancelled = 0

const tools = {
  pids: (id) => say(id, JSON.stringify([process.pid, grandchild?.pid].filter(Boolean))),
  env: (id, { name }) => say(id, process.env[name]),
  argv: (id) => say(id, process.argv.at(-1)),
  noisy: (id) => process.stderr.write("x".repeat(2_000_000), () => say(id, "done")),
  logged: (id) => {
    console.log(JSON.stringify({ level: "debug", received: { jsonrpc: "2.0", id } }))
    const result = { content: [{ type: "text", text: "done" }] }
    process.stdout.write(`\ufeff${JSON.stringify({ jsonrpc: "2.0", id, result })}\r\n`)
  },
  big: (id, { size }) => say(id, "x".repeat(size)),
  hang: (id) => send({ method: "notifications/progress", params: { progressToken: id, progress: 1 } }),
  cancelled: (id) => say(id, cancelled),
  refuse: (id) =>
    send({ id, error: { code: -32603, message: `bad keys ${process.env.API_KEY} and ${process.env.APP_KEY}` } }),
  die: () => {
    console.error(`fatal: ${process.env.API_KEY} was revoked`)
    process.exit(7)
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line)
  if (method === "initialize" && !has("mute")) {
    const serverInfo = { name: "unruly", version: "1" }
    send({ id, result: { protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo } })
  }
  if (method === "notifications/cancelled") cancelled++
  if (method === "tools/call") tools[params.name](id, params.arguments)
}
