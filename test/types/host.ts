/** What a host's callbacks require is in the type of `SessionHost.make`. `types.test.ts` type-checks this file. */
import { McpServer } from "@modelcontextprotocol/server"
import { Effect, type Scope } from "effect"
import { AgentServer, type CallToolResult, type Connection, SessionHost } from "mcp-sessions/server"
import { Audit, Files, needs } from "./services.ts"

const info = { name: "files", version: "1.0.0" }
const where = Files.useSync(({ uri }): CallToolResult => ({ content: [{ type: "text", text: uri }] }))

const server = (connection: Connection<Files>): McpServer => {
  const made = new McpServer(info)
  made.registerTool("where", {}, () => connection.withConversation(() => where))
  return made
}
needs<Files | Scope.Scope>()(SessionHost.make({ server }), true)

const conversations = { delete: () => Effect.asVoid(Audit) }
needs<Files | Audit | Scope.Scope>()(SessionHost.make({ server, conversations }), true)

const agent = AgentServer.make({ name: "agent", run: () => where })
needs<Files | Scope.Scope>()(SessionHost.make({ server: agent }), true)

/** A factory that requires nothing can be given a connection that has services, and adds none itself. */
const plain = (_: Connection): McpServer => new McpServer(info)
export const wrapping = (connection: Connection<Files>): McpServer => plain(connection)
needs<Scope.Scope>()(SessionHost.make({ server: plain }), true)
needs<Scope.Scope>()(SessionHost.make({ server: () => new McpServer(info) }), true)
needs<Scope.Scope>()(SessionHost.make({ server: (connection) => plain(connection) }), true)

// @ts-expect-error Files is not provided.
export const unprovided: Effect.Effect<unknown, unknown> = Effect.scoped(SessionHost.make({ server }))
// @ts-expect-error A plain `Connection` would hide the requirement.
export const hidden = (connection: Connection) => connection.withConversation(() => where)
// @ts-expect-error So would plain `Options`.
export const options: SessionHost.Options = { server }
