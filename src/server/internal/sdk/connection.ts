import type { CallToolResult, ServerContext } from "@modelcontextprotocol/server"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { Connection } from "../../Connection.ts"
import type { Agent, AgentArguments } from "../agent/agent.ts"
import type { RunTurn } from "../agent/turn.ts"
import { runAsPromise, runUntilAborted } from "../callbacks.ts"
import type { HostedSession } from "../session/hostedSession.ts"

export const RUN_TURN = Symbol("mcp-sessions/runTurn")

/** What a factory is given of a session. Only `AgentServer` knows the symbol. */
export interface HostConnection extends Connection {
  readonly [RUN_TURN]: (agent: Agent, input: AgentArguments, context: ServerContext) => Promise<CallToolResult>
}

export const makeConnection = (session: HostedSession, runTurn: RunTurn, supervisor: Supervisor): HostConnection => ({
  principal: session.principal,
  withConversation: (handler) =>
    runAsPromise(
      supervisor,
      session.runHandler({
        isTurn: false,
        run: (conversation, signal) => runUntilAborted(() => handler({ ...conversation, signal }), signal)
      })
    ),
  [RUN_TURN]: (agent, input, { mcpReq }) =>
    runAsPromise(supervisor, runTurn(agent, input, { ...mcpReq, session, request: session.requests.get(mcpReq.id) }))
})
