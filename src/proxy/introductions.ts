/** How the proxy introduces itself where it cannot pass a handshake on: to servers, and to clients. */
import { type Implementation, LATEST_PROTOCOL_VERSION } from "@modelcontextprotocol/client"
import { Struct } from "effect"
import type { Session } from "../client/Session.ts"
import type { Params } from "../protocol/messages.ts"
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

/** What a client is offered. A session's tasks are left out, since the session is not that client's alone. */
export const offerOf = (
  route: Route,
  { server, capabilities = {}, instructions }: Session.Info
): ServerDescription => ({
  serverInfo: (route !== undefined && server) || PROXY_INFO,
  capabilities: { logging: {}, ...Struct.omit(capabilities, ["tasks"]) },
  ...(instructions !== undefined && { instructions })
})
