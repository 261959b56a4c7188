import { type CallToolResult, McpServer } from "@modelcontextprotocol/server"
import { Effect, Result } from "effect"
import * as Opt from "../core/internal/options.ts"
import type { Connection, ServerFactory } from "./Connection.ts"
import type { Conversation } from "./Conversations.ts"
import { type Agent, answer, inputSchemaOf } from "./internal/agent.ts"
import { HostConnection } from "./internal/connection.ts"
import { agents } from "./internal/settings.ts"

/** One request to the agent. */
export interface Turn {
  readonly request: string
  readonly conversation: Conversation
  /** Tells the client how far it has got, if the client asked. Without a `progress` number, reports are counted. */
  readonly progress: (report: string | Progress) => Effect.Effect<void>
  /** Aborted when the call is cancelled, its session ends or its hold lapses. The effect is then interrupted too. */
  readonly signal: AbortSignal
}

export interface Progress {
  readonly progress?: number | undefined
  readonly total?: number | undefined
  readonly message?: string | undefined
}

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
}

const fields = {
  name: Opt.field<string>(
    "1 to 128 letters, digits, underscores, hyphens or dots",
    (input) => typeof input === "string" && /^[\w.-]{1,128}$/.test(input)
  ),
  description: Opt.optional(Opt.text),
  run: Opt.callback<Agent["run"]>(),
  multiTurn: Opt.withDefault(Opt.boolean, false)
}

/** An agent as a server with one tool. Bad options fail the construction of the host that it is given to. */
export const make = <R = never>(options: Options<R>): ((connection: Connection) => McpServer) & ServerFactory<R> => {
  const parsed = Opt.parse("AgentServer", fields, options)
  const factory = (connection: Connection): McpServer => {
    const agent = Result.getOrThrow(parsed)
    if (!(connection instanceof HostConnection))
      throw new TypeError("AgentServer needs a SessionHost's own connection.")
    const { name, description = `Sends a request to the agent ${name}.` } = agent
    const server = new McpServer({ name, version: "1.0.0" })
    server.registerTool(name, { description, inputSchema: inputSchemaOf(agent) }, (input, context) =>
      connection.run(answer(agent, connection, input, context))
    )
    return server
  }
  agents.set(factory, Effect.fromResult(parsed))
  return factory
}
