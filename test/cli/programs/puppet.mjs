/**
 * A server that does what each request tells it to, and works on text, so that it changes nothing that it is given.
 * A request's script is JSON in `params.arguments.script`, or in `params.script`:
 *
 * - `say`: messages to send before the answer. `$token` in one stands for the request's progress token.
 * - `ask`: the members of a question, without its id. The result is then `{ answer }`, with the answer's whole text.
 * - `result`, `error`: the answer's member, as text. Default: `{ received, server }`, with the request's whole text.
 * - `later`: messages to send on the session, once a request for the method `flush` comes.
 * - `hold`: gives no answer until a request for `flush` comes. `crash`: the session dies instead.
 */
import { fileURLToPath } from "node:url"

const MODERN = "2026-07-28"
const CAPABILITIES = { tools: { listChanged: true }, resources: { subscribe: true, listChanged: true }, logging: {} }
const TOOLS = ["read", "write", "drop"].map((name) => ({ name, inputSchema: { type: "object" } }))
const NOT_FOUND = '"error":{"code":-32601,"message":"Method not found"}'

/** One session, or all of a server that has none. `eras` is `legacy`, `modern` or `both`. */
export const makePuppet = ({ name, eras, sendUnasked, crash, greeting, tools = TOOLS }) => {
  const questions = new Map()
  const waiting = []
  const listens = new Map()
  let asked = 0

  const ask = (members, send) =>
    new Promise((resolve) => {
      // Every session counts from the same number, as real servers do.
      questions.set(++asked, resolve)
      send(`{"jsonrpc":"2.0","id":${asked},${members}}`)
    })

  const announce = (text) => {
    if (listens.size === 0) return sendUnasked(text)
    const { method, params } = JSON.parse(text)
    for (const [id, send] of listens) {
      const _meta = { "io.modelcontextprotocol/subscriptionId": id }
      send(JSON.stringify({ jsonrpc: "2.0", method, params: { ...params, _meta } }))
    }
  }

  const outcomeOf = async ({ id, method, params }, text, send) => {
    const isModern = params?._meta?.["io.modelcontextprotocol/protocolVersion"] !== undefined
    const result = (members) =>
      `"result":${JSON.stringify({ ...members, ...(isModern && { resultType: "complete" }) })}`
    if (eras !== "both" && isModern !== (eras === "modern")) return NOT_FOUND
    const script = JSON.parse(params?.arguments?.script ?? params?.script ?? "{}")
    const token = JSON.stringify(params?._meta?.progressToken ?? null)
    for (const message of script.say ?? []) send(message.replaceAll("$token", token))
    if (script.later) waiting.push(() => script.later.forEach(announce))
    if (script.hold) await new Promise((resolve) => waiting.push(resolve))
    if (script.crash) return new Promise(crash)
    if (script.error) return `"error":${script.error}`
    if (script.result) return `"result":${script.result}`
    if (script.ask) return result({ content: [], answer: await ask(script.ask, send) })
    if (method === "tasks/get") return result({ taskId: params.taskId, status: "working" })
    if (method === "flush") for (const action of waiting.splice(0)) action()
    if (method === "initialize") {
      const { protocolVersion } = params
      return result({
        protocolVersion,
        capabilities: { ...CAPABILITIES, ...(tools.some((tool) => tool?.execution) && { tasks: {} }) },
        serverInfo: { name, version: "1" },
        instructions: "Obey."
      })
    }
    const uncached = isModern && { ttlMs: 0, cacheScope: "private" }
    if (method === "server/discover")
      return result({ supportedVersions: [MODERN], capabilities: CAPABILITIES, ...uncached })
    if (method === "tools/list") return result({ tools, ...uncached })
    if (method !== "subscriptions/listen") return result({ content: [], received: text, server: name })
    const _meta = { "io.modelcontextprotocol/subscriptionId": id }
    const acknowledged = { notifications: params.notifications, _meta }
    listens.set(id, send)
    send(JSON.stringify({ jsonrpc: "2.0", method: "notifications/subscriptions/acknowledged", params: acknowledged }))
    return new Promise(() => {})
  }

  /** Ends when the message has been answered. `send` takes what belongs to it, the answer last. */
  return async (text, send) => {
    const message = JSON.parse(text)
    if (message.method === undefined) return questions.get(message.id)?.(text)
    if (message.method === "notifications/cancelled") listens.delete(message.params.requestId)
    if (message.method === "notifications/initialized" && greeting) void ask(greeting, sendUnasked)
    if (message.id === undefined) return
    send(`{"jsonrpc":"2.0","id":${JSON.stringify(message.id)},${await outcomeOf(message, text, send)}}`)
  }
}

// As a program it serves stdio. Arguments: its eras, the file in which it notes each line that it gets, a greeting.
if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const [{ appendFileSync }, { createInterface }] = await Promise.all([import("node:fs"), import("node:readline")])
  const [eras, journal, greeting] = process.argv.slice(2)
  const send = (text) => process.stdout.write(`${text}\n`)
  const take = makePuppet({
    name: String(process.pid),
    eras,
    sendUnasked: send,
    crash: () => process.exit(3),
    greeting
  })
  if (process.env.PUPPET_SAYS) console.error(process.env.PUPPET_SAYS)
  createInterface({ input: process.stdin }).on("line", (text) => {
    appendFileSync(journal, `${JSON.stringify({ session: String(process.pid), text })}\n`)
    void take(text, send)
  })
}
