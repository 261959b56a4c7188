import type { AuthInfo, CallToolResult, ElicitResult, McpServer } from "@modelcontextprotocol/server"
import { Context, Effect, Predicate } from "effect"
import * as AgentServer from "../../server/AgentServer.ts"
import type { Connection } from "../../server/Connection.ts"
import type { HostEvent, HostSession, HostStats } from "../../server/Events.ts"
import type { SessionHost as Host } from "../../server/SessionHost.ts"
import type { Conversations } from "./conversations.ts"
import { type Lifetime, makeRun, type RuntimeOptions, start } from "./runtime.ts"

export type { Connection, HeldConversation } from "../../server/Connection.ts"
export type { Conversation } from "../../server/Conversations.ts"
export { ElicitationError } from "../../server/ElicitationError.ts"
export type { HostEvent, HostSession, HostStats } from "../../server/Events.ts"
export { HostError } from "../../server/HostError.ts"

type Awaitable<A> = A | PromiseLike<A>

const runEffect = makeRun(Context.empty())

/** A `SessionHost` for programs that do not use Effect. */
export interface SessionHost extends Pick<Host.Service, "fetch" | "nodeHandler" | "notify">, Lifetime {
  /** Serves at `/mcp` until shutdown. `host` is 127.0.0.1 by default, and port 0 picks a free one. */
  readonly listen: (...address: Parameters<Host.Service["listen"]>) => Promise<{ readonly url: string }>
  /** Serves a stdio or in-memory transport as one session. */
  readonly connect: (...transport: Parameters<Host.Service["connect"]>) => Promise<void>
  /** Waits until the reaper has deleted every orphan. */
  readonly drain: (options?: { readonly signal?: AbortSignal | undefined }) => Promise<void>
  readonly stats: () => Promise<HostStats>
  /** A snapshot of each session and stateless request in this process, oldest first. */
  readonly sessions: () => Promise<ReadonlyArray<HostSession>>
  readonly events: AsyncIterable<HostEvent>
}

export declare namespace SessionHost {
  /** The options of `SessionHost`, with callbacks that may be async. */
  interface Options<Value = unknown> extends Omit<Host.Options, "conversations" | "principal">, RuntimeOptions {
    readonly conversations?: Conversations<Value> | undefined
    /** Says who is calling. If it throws, the answer is 401, or the `Response` that it threw. */
    readonly principal?:
      | ((input: {
          readonly request: Request
          readonly authInfo: AuthInfo | undefined
        }) => Awaitable<string | null | undefined>)
      | undefined
  }
}

/** The options of `AgentServer.make`, with a `run` that may be async. */
export interface AgentServerOptions extends Omit<AgentServer.Options, "run"> {
  /** Runs one turn at a time per conversation. The message of what it throws goes to the client as a tool error. */
  readonly run: (
    turn: Omit<AgentServer.Turn, "progress" | "elicit"> & {
      /** Asks the client's user. It rejects with an `ElicitationError`, or with the reason of `signal`. */
      readonly elicit: (
        question: AgentServer.Question,
        options?: { readonly signal?: AbortSignal | undefined }
      ) => Promise<ElicitResult>
      readonly progress: (report: string | AgentServer.Progress) => Promise<void>
    }
  ) => Awaitable<string | CallToolResult>
}

/**
 * Makes a host. Call `shutdown` when done, or declare it with `await using`.
 *
 * ```ts
 * import { agentServer, createSessionHost } from "mcp-sessions/promise"
 *
 * const host = await createSessionHost({
 *   server: agentServer({ name: "echo", run: ({ request }) => request }),
 *   conversations: { delete: ({ id }) => console.log(`Conversation ${id} has ended.`) }
 * })
 * await host.listen({ port: 3000 })
 * process.once("SIGTERM", () => void host.shutdown())
 * ```
 */
export const createSessionHost = async <Value = unknown>(options: SessionHost.Options<Value>): Promise<SessionHost> => {
  const { store: _store, logger: _logger, ...rest } = options ?? {}
  const { makeHost } = await import("./makeHost.ts")
  const [host, { run, iterate, lifetime }] = await start("SessionHost", options, makeHost(rest))
  return {
    listen: (address) => run(host.listen(address)),
    fetch: host.fetch,
    nodeHandler: host.nodeHandler,
    connect: (transport, options) => run(host.connect(transport, options)),
    notify: host.notify,
    drain: (options) => run(host.drain, options?.signal),
    stats: () => run(host.stats),
    sessions: () => run(host.sessions),
    events: iterate(host.events),
    ...lifetime
  }
}

/**
 * An agent as a server with one tool, for the `server` option.
 *
 * ```ts
 * import { agentServer } from "mcp-sessions/promise"
 *
 * export const server = agentServer({
 *   name: "shout",
 *   run: async ({ request, progress }) => {
 *     await progress("Taking a breath")
 *     return request.toUpperCase()
 *   }
 * })
 * ```
 */
export const agentServer = (options: AgentServerOptions): ((connection: Connection) => McpServer) => {
  const run = (turn: AgentServer.Turn): unknown =>
    options.run({
      ...turn,
      progress: (report) => Effect.runPromise(turn.progress(report)),
      elicit: (question, options) => runEffect(turn.elicit(question), options?.signal)
    })
  return AgentServer.make((Predicate.isFunction(options?.run) ? { ...options, run } : options) as AgentServer.Options)
}
