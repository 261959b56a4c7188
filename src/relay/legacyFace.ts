/**
 * What a framework's client sees of the server. It always sees a revision with a handshake, whatever the server
 * speaks, because only there can a question reach it while the pool's call goes on.
 */
import type { InitializeResult, ServerCapabilities } from "@modelcontextprotocol/client"
import { Predicate } from "effect"
import type { Session } from "../client/Session.ts"
import { Code, type Params, type RpcError } from "../protocol/messages.ts"
import { isModern, LATEST_LEGACY_REVISION, LEGACY_REVISIONS } from "../protocol/revisions.ts"

/** An attached session's capabilities are unknown. A client asks only for what is declared, so these are, and the server may refuse. */
const ASSUMED: ServerCapabilities = {
  tools: { listChanged: true },
  prompts: { listChanged: true },
  resources: { listChanged: true },
  completions: {}
}

const capabilitiesOf = ({ revision, capabilities = ASSUMED }: Session.Info): ServerCapabilities => {
  if (!isModern(revision)) return capabilities
  // These two would promise `logging/setLevel` and `resources/subscribe`, which such a server no longer has.
  const { logging: _logging, resources, ...rest } = capabilities
  return resources ? { ...rest, resources: { ...resources, subscribe: false } } : rest
}

export const initializeResult = (info: Session.Info, wanted: unknown): InitializeResult => ({
  protocolVersion: LEGACY_REVISIONS.find((revision) => revision === wanted) ?? LATEST_LEGACY_REVISION,
  capabilities: capabilitiesOf(info),
  serverInfo: info.server ?? { name: "unknown", version: "unknown" },
  ...(info.instructions !== undefined && { instructions: info.instructions })
})

const message = `mcp-sessions: this connection begins with initialize, at revision ${LATEST_LEGACY_REVISION} or earlier. Do not pin a later one in the client; the pool speaks it to the server.`

/** Every client that probes falls back to `initialize` on an unknown method. */
export const refuseModern = (method: string, requested: unknown): RpcError =>
  method === "server/discover"
    ? { code: Code.methodNotFound, message }
    : { code: Code.unsupportedRevision, message, data: { supported: LEGACY_REVISIONS, requested } }

/** The pool follows a task for a client that asks for none, and the SDK's client would refuse to call a tool that requires one. */
const withOptionalTask = (tool: Params): Params =>
  Predicate.isObject(tool.execution) && tool.execution.taskSupport === "required"
    ? { ...tool, execution: { ...tool.execution, taskSupport: "optional" } }
    : tool

const toLegacyTool = (given: unknown): unknown => {
  if (!Predicate.isObject(given)) return given
  const tool = withOptionalTask(given)
  const { outputSchema, ...rest } = tool
  return Predicate.isObject(outputSchema) && outputSchema.type === "object" ? tool : rest
}

/** From 2026-07-28 on, structured content need not be an object. An older client would refuse the whole reply. */
export const toLegacyResult = (method: string, result: Params): Params => {
  if (method === "tools/list" && Array.isArray(result.tools))
    return { ...result, tools: result.tools.map(toLegacyTool) }
  if (method !== "tools/call") return result
  const { structuredContent, ...rest } = result
  if (structuredContent === undefined || Predicate.isObject(structuredContent)) return result
  const hasContent = Array.isArray(rest.content) && rest.content.length > 0
  return hasContent ? rest : { ...rest, content: [{ type: "text", text: JSON.stringify(structuredContent) }] }
}
