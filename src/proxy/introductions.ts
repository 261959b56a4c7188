/** How the proxy introduces itself where it cannot pass a handshake on: to servers, and to clients. */
import { type Implementation, LATEST_PROTOCOL_VERSION } from "@modelcontextprotocol/client"
import { Struct } from "effect"
import type { Session } from "../client/Session.ts"
import type { Params } from "../protocol/messages.ts"
import { TASKS_EXTENSION } from "../protocol/tasks.ts"
import type { ServerDescription } from "../server/internal/backend/answers.ts"
import type { Route } from "./routes.ts"

export const PROXY_INFO: Implementation = { name: "mcp-sessions", version: "0.1.0" }

export const ownInitialize = (capabilities: Params): Params => ({
  protocolVersion: LATEST_PROTOCOL_VERSION,
  capabilities,
  clientInfo: PROXY_INFO
})

/** It lacks `roots`, since a server asks for them once, and would then use one client's for all. */
export const SHARED_INITIALIZE: Params = ownInitialize({ elicitation: { form: {}, url: {} }, sampling: {} })

const TASKS = {
  legacy: { tasks: { cancel: {}, requests: { tools: { call: {} } } } },
  modern: { extensions: { [TASKS_EXTENSION]: {} } }
}

/**
 * What a client is offered. One server's tasks of revision 2025-11-25 are left out, since they belong to a session that
 * is shared. The merged session offers the form that its client `takesTasks` in, whichever of its servers have it.
 */
export const offerOf = (
  route: Route,
  { server, capabilities = {}, instructions }: Session.Info,
  takesTasks: keyof typeof TASKS | false
): ServerDescription => ({
  serverInfo: (route !== undefined && server) || PROXY_INFO,
  capabilities: {
    logging: {},
    ...Struct.omit(capabilities, ["tasks"]),
    ...(route === undefined && takesTasks && TASKS[takesTasks])
  },
  ...(instructions !== undefined && { instructions })
})
