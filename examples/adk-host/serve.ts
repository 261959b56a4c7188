import { isFinalResponse, type Runner, stringifyContent } from "@google/adk"
import { agentServer, type Conversation, type SessionHost } from "mcp-sessions/promise"

/** The options with which a host serves a `Runner`. Each conversation is one ADK session. */
export const serveRunner = (runner: Runner): SessionHost.Options => {
  const { agent, appName, sessionService } = runner
  // With one constant user id, callers without a principal would see each other's `user:` state.
  const keyOf = ({ id, principal }: Omit<Conversation, "data">) => ({ appName, userId: principal ?? id, sessionId: id })
  return {
    server: agentServer({
      name: agent.name,
      run: async ({ request, conversation, signal }) => {
        const { userId, sessionId } = keyOf(conversation)
        const newMessage = { role: "user", parts: [{ text: request }] }
        let answer = ""
        for await (const event of runner.runAsync({ userId, sessionId, newMessage, abortSignal: signal })) {
          if (isFinalResponse(event)) answer = stringifyContent(event)
        }
        return answer
      }
    }),
    conversations: {
      create: async (conversation) => void (await sessionService.createSession(keyOf(conversation))),
      delete: (conversation) => sessionService.deleteSession(keyOf(conversation))
    }
  }
}
