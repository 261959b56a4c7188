/** The load: callers with a socket each, as cheap as can be, so that the server is what gets measured. */
import { Client } from "undici"
import { serve } from "../programs/serve.js"

const REVISION = "2025-11-25"
const MODERN_REVISION = "2026-07-28"
const clientInfo = { name: "bench", version: "1.0.0" }
const ENVELOPE = {
  "io.modelcontextprotocol/protocolVersion": MODERN_REVISION,
  "io.modelcontextprotocol/clientInfo": clientInfo,
  "io.modelcontextprotocol/clientCapabilities": {}
}

const callers = new Map()
let sequence = 0

/** Gives a caller's function for one call. It has a session, unless it `isModern`. */
const connect = async (url, isModern) => {
  const { origin, pathname: path } = new URL(url)
  const client = new Client(origin)
  const headers = { "content-type": "application/json", accept: "application/json, text/event-stream" }
  const post = (message) =>
    new Promise((resolve, reject) => {
      const reply = { headers: {}, text: "" }
      client.dispatch(
        { method: "POST", path, headers, body: JSON.stringify({ jsonrpc: "2.0", ...message }) },
        {
          onRequestStart: () => {},
          onResponseStart: (_, _status, headers) => {
            reply.headers = headers
          },
          onResponseData: (_, chunk) => {
            reply.text += chunk
          },
          onResponseEnd: () => resolve(reply),
          onResponseError: (_, error) => reject(error)
        }
      )
    })
  if (isModern) {
    Object.assign(headers, { "mcp-protocol-version": MODERN_REVISION, "mcp-method": "tools/call", "mcp-name": "echo" })
  } else {
    const params = { protocolVersion: REVISION, capabilities: {}, clientInfo }
    const opened = await post({ id: 0, method: "initialize", params })
    headers["mcp-session-id"] = opened.headers["mcp-session-id"]
    headers["mcp-protocol-version"] = REVISION
    if (!headers["mcp-session-id"]) throw new Error(`The server opened no session: ${opened.text}`)
    await post({ method: "notifications/initialized" })
  }

  return async () => {
    const id = ++sequence
    const request = `call ${id}`
    const params = { name: "echo", arguments: { request }, _meta: isModern ? ENVELOPE : undefined }
    const { text } = await post({ id, method: "tools/call", params })
    const { result } = JSON.parse(text.slice(text.indexOf("{")))
    if (result?.content[0].text !== request) throw new Error(`A call got the wrong result: ${text}`)
  }
}

serve({
  open: async ({ url, sessions, isModern }) =>
    void callers.set(url, await Promise.all(Array.from({ length: sessions }, () => connect(url, isModern)))),

  /** Makes `calls` calls, or calls for `millis`, on this many sessions at once. */
  run: async ({ url, sessions, calls = Infinity, millis = Infinity }) => {
    let made = 0
    const started = performance.now()
    const drive = async (call) => {
      while (made < calls && performance.now() - started < millis) {
        made++
        await call()
      }
    }
    await Promise.all(callers.get(url).slice(0, sessions).map(drive))
    return { made, seconds: (performance.now() - started) / 1000 }
  }
})
