import type { CallToolResult, McpServer } from "@modelcontextprotocol/server"
import { type Effect, Result } from "effect"
import * as Opt from "../core/internal/options.ts"
import type { Connection, ServerFactory } from "./Connection.ts"
import type { Agent } from "./internal/agent/agent.ts"
import { agents, type HostConnection, SERVE_AGENT } from "./internal/agent/factories.ts"
import { readTaskOptions, serversWithTasks, taskField } from "./internal/tasks/options.ts"
import type { TaskOption, Turn } from "./Turn.ts"

export type { Progress, Question, TaskOption, Turn } from "./Turn.ts"

export interface Options<R = never> {
  /** The name of the server and of its one tool: 1 to 128 letters, digits, `_`, `-` or `.`. */
  readonly name: string
  readonly description?: string | undefined
  /**
   * Runs one turn at a time per conversation. A failure's message goes to the client as a tool error; a defect is
   * logged instead. The conversation is held until the effect ends, so wrap a promise that ignores `signal` in
   * `Effect.uninterruptible`.
   */
  readonly run: (turn: Turn) => string | CallToolResult | Effect.Effect<string | CallToolResult, unknown, R>
  /**
   * The conversation belongs to a `conversationId` argument and not to the connection, so it goes on across stateless
   * calls. The host then needs `principal` or `anonymous`. Default: false.
   */
  readonly multiTurn?: boolean | undefined
  /**
   * Runs calls as tasks for clients that can follow them, and as plain calls for the rest. The agent must be the host's
   * `server` itself, and not inside a factory.
   */
  readonly task?: TaskOption | undefined
}

const fields = {
  name: Opt.field<string>(
    "1 to 128 letters, digits, underscores, hyphens or dots",
    (input) => typeof input === "string" && /^[\w.-]{1,128}$/.test(input)
  ),
  description: Opt.optional(Opt.text),
  run: Opt.callback<Agent["run"]>(),
  multiTurn: Opt.withDefault(Opt.boolean, false),
  task: taskField
}

/**
 * An agent as a server with one tool. Bad options fail the construction of the host that it is given to.
 *
 * A host that is given the result answers the agent's HTTP requests itself, with no `McpServer` to build for each. To
 * add tools, call the result in a factory of your own: it gives an `McpServer` that has the agent's tool.
 *
 * ```ts
 * import { Effect } from "effect"
 * import { AgentServer, SessionHost } from "mcp-sessions/server"
 *
 * const server = AgentServer.make({
 *   name: "shout",
 *   run: ({ request, progress }) => Effect.as(progress("Taking a breath"), request.toUpperCase())
 * })
 *
 * export const Host = SessionHost.layer({ server })
 * ```
 */
export const make = <R = never>(options: Options<R>): ((connection: Connection) => McpServer) & ServerFactory<R> => {
  const parsed = Result.flatMap(Opt.parse("AgentServer", fields, options), (given) =>
    Result.map(readTaskOptions("AgentServer", given.task, [given.name]), (task): Agent => ({ ...given, task }))
  )
  const factory = (connection: Connection): McpServer => {
    const agent = Result.getOrThrow(parsed)
    const serve = (connection as Partial<HostConnection> | undefined)?.[SERVE_AGENT]
    if (!serve) throw new TypeError("AgentServer needs a SessionHost's own connection.")
    return serve(agent)
  }
  agents.set(factory, parsed)
  if (Result.isSuccess(parsed) && parsed.success.task) serversWithTasks.add(factory)
  return factory
}
