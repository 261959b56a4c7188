/**
 * The load on the host. A visit is a new user who makes one call, and so leaves one conversation behind. The client is
 * as cheap as can be, so that it is the host which saturates.
 */
import { Client } from "undici"
import { serve } from "../programs/serve.js"

const [LEGACY, MODERN] = ["2025-11-25", "2026-07-28"]
const clientInfo = { name: "soak", version: "1.0.0" }
const _meta = {
  "io.modelcontextprotocol/protocolVersion": MODERN,
  "io.modelcontextprotocol/clientInfo": clientInfo,
  "io.modelcontextprotocol/clientCapabilities": {}
}
/** One visit in this many also holds a stream open, and another drops its socket while its tool runs. */
const RARELY = 25
const TIMEOUTS = { headersTimeout: 30_000, bodyTimeout: 30_000 }

/** `line` is a client, which has one socket, and the headers of its user. Rejects unless the status is 2xx. */
const send = async ({ client, path, headers }, method, message) => {
  const body = message && JSON.stringify({ jsonrpc: "2.0", ...message })
  const named = message?.params?._meta?.["io.modelcontextprotocol/protocolVersion"] && {
    "mcp-method": message.method,
    "mcp-name": message.params.name
  }
  const reply = await client.request({ method, path, headers: { ...headers, ...named }, body })
  if (reply.statusCode < 300) return reply
  await reply.body.dump()
  throw new Error(`${message?.method ?? method} got ${reply.statusCode}`)
}

const exchange = async (line, method, message) => {
  const { headers, body } = await send(line, method, message)
  return { headers, text: await body.text() }
}

/** Runs `use` with a socket of its own, which is then dropped. */
const onAnotherSocket = async (line, use) => {
  const client = new Client(line.origin, TIMEOUTS)
  try {
    await use({ ...line, client })
  } finally {
    await client.destroy()
  }
}

const call = async (line, number, _meta) => {
  const message = (request, _meta) => ({
    id: 1,
    method: "tools/call",
    params: { name: "echo", arguments: { request }, _meta }
  })
  // The reply begins with the tool's progress, so the tool is running when the socket is dropped.
  const hanging = () => message("hang", { ..._meta, progressToken: 1 })
  if (number % RARELY === 1) return onAnotherSocket(line, (other) => send(other, "POST", hanging()))
  const { text } = await exchange(line, "POST", message(`call ${number}`, _meta))
  const { result } = JSON.parse(text.slice(text.indexOf("{")))
  if (result?.content[0].text !== `call ${number}`) throw new Error("a call got the wrong result")
}

const visits = {
  [LEGACY]: async (line, number) => {
    const params = { protocolVersion: LEGACY, capabilities: {}, clientInfo }
    const { headers } = await exchange(line, "POST", { id: 0, method: "initialize", params })
    line.headers["mcp-session-id"] = headers["mcp-session-id"]
    await exchange(line, "POST", { method: "notifications/initialized" })
    await call(line, number)
    if (number % RARELY !== 0) return exchange(line, "DELETE")
    await onAnotherSocket(line, async (other) => {
      const stream = await send(other, "GET")
      // The host must end the stream with its session.
      await Promise.all([stream.body.text(), exchange(line, "DELETE")])
    })
  },

  [MODERN]: async (line, number) => {
    await call(line, number, _meta)
    if (number % RARELY !== 0) return
    const params = { notifications: { toolsListChanged: true }, _meta }
    await onAnotherSocket(line, async (other) => {
      const { headers } = await send(other, "POST", { id: 2, method: "subscriptions/listen", params })
      if (!headers["content-type"].includes("event-stream")) throw new Error("a subscription was refused")
    })
  }
}

let sequence = 0

serve({
  /** Makes `count` visits with no pause, `callers` at a time, and closes its sockets. Gives the failures, if any. */
  visit: async ({ url, revision, callers, count }) => {
    const { origin, pathname: path } = new URL(url)
    const [last, failures] = [sequence + count, new Set()]
    const caller = async () => {
      const client = new Client(origin, TIMEOUTS)
      while (sequence < last && failures.size === 0) {
        const number = sequence++
        const headers = {
          accept: "application/json, text/event-stream",
          "content-type": "application/json",
          "mcp-protocol-version": revision,
          "x-user": `user-${number}`
        }
        await visits[revision]({ client, origin, path, headers }, number).catch(({ message }) => failures.add(message))
      }
      await client.destroy()
    }
    await Promise.all(Array.from({ length: callers }, caller))
    return [...failures]
  }
})
