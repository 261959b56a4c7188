/** The same agent behind the host and behind the SDK's bare server: which of them is left holding conversations? */
import assert from "node:assert/strict"
import { randomUUID } from "node:crypto"
import { once } from "node:events"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"
import { setTimeout as sleep } from "node:timers/promises"
import { getRequestListener } from "@hono/node-server"
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client"
import { createMcpHandler, McpServer, WebStandardStreamableHTTPServerTransport } from "@modelcontextprotocol/server"
import { agentServer, createSessionHost } from "mcp-sessions/promise"
import { z } from "zod"

const CLIENTS = 10
const STATELESS_CALLS = 100
const IDLE_SECONDS = 2
const PATIENCE = 20_000

const info = { name: "demo", version: "1.0.0" }

/** Keeps the history of every conversation until it is told to forget it. */
class Agent {
  readonly histories = new Map<string, Array<string>>()

  answer(id: string, request: string): string {
    const history = [...(this.histories.get(id) ?? []), request]
    this.histories.set(id, history)
    return history.join(", ")
  }
}

interface Served {
  readonly agent: Agent
  readonly url: string
  readonly stop: () => Promise<void>
}

const withHost = async (): Promise<Served> => {
  const agent = new Agent()
  const host = await createSessionHost({
    server: agentServer({ name: "agent", run: ({ request, conversation }) => agent.answer(conversation.id, request) }),
    conversations: { delete: ({ id }) => agent.histories.delete(id) },
    idleTimeToLive: `${IDLE_SECONDS} seconds`
  })
  const { url } = await host.listen({ port: 0 })
  return { agent, url, stop: host.shutdown }
}

/** It forgets a conversation when the SDK says that its session has closed. */
const withBareSdk = async (): Promise<Served> => {
  const agent = new Agent()
  const serverFor = (id: string): McpServer => {
    const server = new McpServer(info)
    server.registerTool("agent", { inputSchema: z.object({ request: z.string() }) }, ({ request }) => ({
      content: [{ type: "text", text: agent.answer(id, request) }]
    }))
    return server
  }
  const stateless = createMcpHandler(() => serverFor(randomUUID()))
  const sessions = new Map<string, WebStandardStreamableHTTPServerTransport>()
  const open = async (): Promise<WebStandardStreamableHTTPServerTransport> => {
    const id = randomUUID()
    const onsessionclosed = (): void => void agent.histories.delete(id)
    const transport = new WebStandardStreamableHTTPServerTransport({ sessionIdGenerator: () => id, onsessionclosed })
    sessions.set(id, transport)
    await serverFor(id).connect(transport)
    return transport
  }
  const serve = async (request: Request): Promise<Response> => {
    if (request.headers.has("mcp-method")) return stateless.fetch(request)
    return (sessions.get(request.headers.get("mcp-session-id") ?? "") ?? (await open())).handleRequest(request)
  }
  const server = createServer(getRequestListener(serve, { overrideGlobalObjects: false })).listen(0, "127.0.0.1")
  await once(server, "listening")
  const stop = async (): Promise<void> => {
    await Promise.all([stateless, ...sessions.values()].map((each) => each.close()))
    server.close().closeAllConnections()
  }
  return { agent, url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`, stop }
}

const expectAnswer = async (client: Client, request: string, text: string): Promise<void> => {
  const { content } = await client.callTool({ name: "agent", arguments: { request } })
  assert.deepEqual(content, [{ type: "text", text }])
}

const chats = (goodbye: boolean) => async (url: string) => {
  for (let chat = 0; chat < CLIENTS; chat++) {
    const client = new Client(info)
    const transport = new StreamableHTTPClientTransport(new URL(url))
    await client.connect(transport)
    await expectAnswer(client, "one", "one")
    await expectAnswer(client, "two", "one, two")
    if (goodbye) await transport.terminateSession()
    await client.close()
  }
}

const statelessCalls = async (url: string): Promise<void> => {
  const client = new Client(info, { versionNegotiation: { mode: "auto" } })
  await client.connect(new StreamableHTTPClientTransport(new URL(url)))
  for (let call = 0; call < STATELESS_CALLS; call++) await expectAnswer(client, "one", "one")
  await client.close()
}

const scenes = [
  { title: `${CLIENTS} clients chat, and send DELETE`, play: chats(true), leaks: 0 },
  {
    title: `${CLIENTS} clients chat, and just leave (idle time: ${IDLE_SECONDS} s)`,
    play: chats(false),
    leaks: CLIENTS
  },
  { title: `${STATELESS_CALLS} stateless calls (revision 2026-07-28)`, play: statelessCalls, leaks: STATELESS_CALLS }
]

const printRow = (title: string, bare: number | string, host: number | string): void =>
  console.log(`  ${title.padEnd(52)}${String(bare).padStart(10)}${String(host).padStart(8)}`)

export const hostDemo = async (): Promise<void> => {
  console.log("THE HOST, beside the SDK's bare server\n")
  console.log("  An agent keeps a history for each connection. The bare server deletes it when a session closes.\n")
  printRow("Conversations left after", "bare SDK", "host")
  for (const { title, play, leaks } of scenes) {
    const [bare, host] = await Promise.all([withBareSdk(), withHost()])
    try {
      await play(bare.url)
      await play(host.url)
      const deadline = Date.now() + PATIENCE
      while (host.agent.histories.size > 0 && Date.now() < deadline) await sleep(20)
      printRow(title, bare.agent.histories.size, host.agent.histories.size)
      assert.equal(bare.agent.histories.size, leaks, `The bare server should be left with ${leaks} conversations`)
      assert.equal(host.agent.histories.size, 0, "The host should be left with no conversation")
    } finally {
      await Promise.all([bare.stop(), host.stop()])
    }
  }
}
