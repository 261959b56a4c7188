/** The least that an MCP server can do, so that the client is what gets measured. */
const MODERN = "2026-07-28"

const text = (text) => ({ content: [{ type: "text", text }] })

const tools = {
  echo: (args) => text(args.text),
  blob: ({ bytes }) => text("x".repeat(bytes))
}

/** How many tools a list has. */
export const listing = { tools: 1 }

const results = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "bench", version: "1.0.0" }
  }),
  "server/discover": () => ({
    supportedVersions: [MODERN],
    capabilities: { tools: {} },
    ttlMs: 0,
    cacheScope: "private",
    _meta: { "io.modelcontextprotocol/serverInfo": { name: "bench", version: "1.0.0" } }
  }),
  ping: () => ({}),
  "tools/list": () => ({
    tools: Array.from({ length: listing.tools }, (_, n) => ({ name: `tool-${n}`, inputSchema: { type: "object" } }))
  }),
  "tools/call": ({ name, arguments: args }) => tools[name](args)
}

const isModern = (params) => params?._meta?.["io.modelcontextprotocol/protocolVersion"] === MODERN

/** The reply as JSON, or `undefined` for a notification. */
export const answer = ({ id, method, params }) => {
  if (id === undefined) return undefined
  const outcome = results[method]
    ? { result: results[method](params) }
    : { error: { code: -32601, message: "Method not found" } }
  if (outcome.result && isModern(params)) outcome.result.resultType = "complete"
  return JSON.stringify({ jsonrpc: "2.0", id, ...outcome })
}
