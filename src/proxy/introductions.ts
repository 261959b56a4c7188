/** How the proxy introduces itself where it cannot pass a handshake on: to servers, and to clients. */
import { type Implementation, LATEST_PROTOCOL_VERSION } from "@modelcontextprotocol/client"
import { Struct } from "effect"
import type { Session } from "../client/Session.ts"
import type { Params } from "../protocol/messages.ts"
import type { ServerDescription } from "../server/internal/backend/answers.ts"
import { withTasks } from "../server/internal/tasks/wire.ts"
import type { Route } from "./routes.ts"

export const PROXY_INFO: Implementation = { name: "mcp-sessions", version: "0.1.0" }

export const ownInitialize = (capabilities: Params): Params => ({
  protocolVersion: LATEST_PROTOCOL_VERSION,
  capabilities,
  clientInfo: PROXY_INFO
})

/** It lacks `roots`, since a server asks for them once, and would then use one client's for all. */
export const SHARED_INITIALIZE: Params = ownInitialize({ elicitation: { form: {}, url: {} }, sampling: {} })

/**
 * What a client is offered. One server's tasks of revision 2025-11-25 are left out, since they belong to a session that
 * is shared. The merged session offers tasks in `taskForm`, whichever of its servers have them.
 */
export const offerOf = (
  route: Route,
  { server, capabilities: declared = {}, instructions }: Session.Info,
  taskForm: "legacy" | "modern" | false
): ServerDescription => {
  const capabilities = { logging: {}, ...Struct.omit(declared, ["tasks"]) }
  return {
    serverInfo: (route !== undefined && server) || PROXY_INFO,
    capabilities: route === undefined && taskForm ? withTasks(capabilities, taskForm === "modern") : capabilities,
    ...(instructions !== undefined && { instructions })
  }
}
