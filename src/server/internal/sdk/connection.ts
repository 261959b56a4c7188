import { McpServer, type Server, type ServerContext } from "@modelcontextprotocol/server"
import { runAbortable } from "../../../core/internal/callback.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import { MODERN_REVISION } from "../../../protocol/revisions.ts"
import { infoOf, toolOf, validatorOf } from "../agent/agent.ts"
import { type HostConnection, SERVE_AGENT } from "../agent/factories.ts"
import type { RunTurn } from "../agent/runTurn.ts"
import { runAsPromise, runUntilAborted } from "../callbacks.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import { elicitationIn, type LegacyEra, type TurnCaller } from "../turn/caller.ts"

/** The longest that a timer takes. The SDK's own timeout does not go through `Clock`, so it is put out of the way. */
const NO_TIMEOUT = 2 ** 31 - 1

const callerOf = (session: HostedSession, { mcpReq, http }: ServerContext, server: Server): TurnCaller => {
  const { id, signal, _meta, notify, inputResponses } = mcpReq
  const common = { session, request: session.requests.get(id), signal, _meta, notify, authInfo: http?.authInfo }
  if (server.getNegotiatedProtocolVersion() === MODERN_REVISION) {
    const era = { _tag: "Modern", requestState: mcpReq.requestState(), inputResponses } as const
    return { ...common, era, elicitation: elicitationIn(mcpReq.envelope) }
  }
  const send: LegacyEra["send"] = (request) =>
    runAbortable((signal) => mcpReq.send(request as never, { signal, timeout: NO_TIMEOUT }))
  return { ...common, era: { _tag: "Legacy", send }, elicitation: server.getClientCapabilities()?.elicitation }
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
  [SERVE_AGENT]: (agent) => {
    const server = new McpServer(infoOf(agent))
    const tool = { description: toolOf(agent).description, inputSchema: validatorOf(agent) }
    server.registerTool(agent.name, tool, (input, context) =>
      runAsPromise(supervisor, runTurn(agent, input, callerOf(session, context, server.server)))
    )
    return server
  }
})
