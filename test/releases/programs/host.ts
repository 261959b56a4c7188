/**
 * One replica. It serves an agent, a `multiTurn` agent and an SDK server in one namespace, each with a tool "agent"
 * that answers with its conversation as JSON. What the application does goes to a journal that the replicas share.
 */
import { appendFileSync } from "node:fs"
import { setTimeout as sleep } from "node:timers/promises"
import { McpServer } from "@modelcontextprotocol/server"
import { agentServer, type Connection, type Conversation, createSessionHost } from "mcp-sessions/promise"
import { z } from "zod"
import { dataOf } from "./data.ts"
import { answerParent, options } from "./parent.ts"

export interface HostOptions {
  readonly store: string
  readonly namespace: string
  readonly journal: string
  /** `delete` never ends, so that orphans stay in the store. */
  readonly neverDeletes?: boolean
  /** Only today's package has it. */
  readonly replay?: boolean
}

export interface Entry extends Conversation {
  readonly event: "create" | "begin" | "end" | "delete"
}

const { store, namespace, journal, neverDeletes, replay }: HostOptions = options

const note = (event: Entry["event"], { id, principal, data }: Conversation): void =>
  appendFileSync(journal, `${JSON.stringify({ event, id, principal, data })}\n`)

let release = (): void => {}

/** The request "wait" runs until the parent calls `release`, and ignores its signal. */
const run = async ({ request, conversation }: { request: string; conversation: Conversation }): Promise<string> => {
  note("begin", conversation)
  await (request === "wait" ? new Promise<void>((resolve) => (release = resolve)) : sleep(10))
  note("end", conversation)
  const { id, principal, data } = conversation
  return JSON.stringify({ id, principal, data })
}

const say = (text: string) => ({ content: [{ type: "text" as const, text }] })

const sdkServer = (connection: Connection): McpServer => {
  const server = new McpServer({ name: "sdk", version: "1.0.0" })
  server.registerTool("agent", { inputSchema: z.object({ request: z.string() }) }, ({ request }) =>
    connection.withConversation((conversation) => run({ request, conversation }).then(say))
  )
  server.registerTool("handshake", {}, () =>
    say(
      JSON.stringify({
        clientInfo: server.server.getClientVersion(),
        capabilities: server.server.getClientCapabilities()
      })
    )
  )
  return server
}

const servers = [agentServer({ name: "agent", run }), agentServer({ name: "agent", run, multiTurn: true }), sdkServer]

const hosts = await Promise.all(
  servers.map((server) =>
    createSessionHost({
      server,
      store,
      namespace,
      ...(replay && { replay }),
      principal: ({ request }) => request.headers.get("x-user"),
      reaper: { holdTimeToLive: "4 seconds", sweepInterval: 200 },
      conversations: {
        create: async (conversation) => {
          const data = dataOf(conversation.id)
          note("create", { ...conversation, data })
          // Long enough for another replica to try as well.
          await sleep(100)
          return data
        },
        delete: (conversation) => (neverDeletes ? new Promise(() => {}) : note("delete", conversation))
      }
    })
  )
)

answerParent({
  urls: () => Promise.all(hosts.map(async (host) => (await host.listen({ port: 0 })).url)),
  release: () => release(),
  drain: () => Promise.all(hosts.map((host) => host.drain()))
})
