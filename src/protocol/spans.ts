/** How a request is named in spans and metrics, by OpenTelemetry's conventions for MCP. */
import type { Params } from "./messages.ts"

const KNOWN_METHODS: ReadonlySet<string> = new Set([
  "initialize",
  "server/discover",
  "ping",
  "tools/list",
  "tools/call",
  "resources/list",
  "resources/templates/list",
  "resources/read",
  "prompts/list",
  "prompts/get",
  "completion/complete"
])

const MAX_NAME_LENGTH = 128

/** Shortens a name that a peer or a user chose. */
export const clip = (name: string): string => name.slice(0, MAX_NAME_LENGTH)

/** The `method` label of a metric, which takes a bounded set of values. */
export const methodLabel = (method: string): string => (KNOWN_METHODS.has(method) ? method : "other")

interface SpanDescription {
  readonly name: string
  readonly attributes: Readonly<Record<string, string>>
}

/** Arguments and URIs are left out, since they may be secret. */
export const describeSpan = (method: string, params: Params | undefined): SpanDescription => {
  const attributes: Record<string, string> = { "mcp.method.name": clip(method) }
  const isTool = method === "tools/call"
  if (isTool) attributes["gen_ai.operation.name"] = "execute_tool"
  if (!(isTool || method === "prompts/get") || typeof params?.name !== "string")
    return { name: clip(method), attributes }
  attributes[isTool ? "gen_ai.tool.name" : "gen_ai.prompt.name"] = clip(params.name)
  return { name: `${method} ${clip(params.name)}`, attributes }
}
