/**
 * What joins the factory that `AgentServer.make` gives to its host. The Promise API has that function, so neither it
 * nor this file may load the SDK: a program that uses only the pool would pay for it.
 */
import type { McpServer } from "@modelcontextprotocol/server"
import type { Result } from "effect"
import type { InvalidConfig } from "../../../core/Errors.ts"
import type { Connection } from "../../Connection.ts"
import type { Agent } from "./agent.ts"

/** The agent behind each factory that `AgentServer.make` gave, or why its options were refused. */
export const agents = new WeakMap<object, Result.Result<Agent, InvalidConfig>>()

export const SERVE_AGENT = Symbol("mcp-sessions/serveAgent")

/** What a factory is given of a session. Only `AgentServer` knows the symbol. */
export interface HostConnection extends Connection {
  /** Gives a server whose one tool is the agent. */
  readonly [SERVE_AGENT]: (agent: Agent) => McpServer
}
