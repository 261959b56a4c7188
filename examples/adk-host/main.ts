/**
 * Serves an ADK `Runner` to the official client, and counts its sessions. Exits with 1 if a claim is false.
 * Telemetry is off: ADK exports none until its `maybeSetOtelProviders` is called.
 */
import assert from "node:assert/strict"
import { setTimeout as sleep } from "node:timers/promises"
import { InMemorySessionService, Runner } from "@google/adk"
import { Client, type ClientOptions, StreamableHTTPClientTransport } from "@modelcontextprotocol/client"
import { createSessionHost } from "mcp-sessions/promise"
import { EchoAgent } from "./echo.ts"
import { serveRunner } from "./serve.ts"

const CLIENTS = 10
const STATELESS_CALLS = 300
const PATIENCE = 20_000

const appName = "example"
const sessionService = new InMemorySessionService()
const runner = new Runner({ appName, sessionService, agent: new EchoAgent({ name: "echo" }) })
const host = await createSessionHost({ ...serveRunner(runner), idleTimeToLive: "3 seconds" })
const { url } = await host.listen({ port: 0 })

const connect = async (options?: ClientOptions) => {
  const client = new Client({ name: "example", version: "1.0.0" }, options)
  const transport = new StreamableHTTPClientTransport(new URL(url))
  await client.connect(transport)
  const expect = async (request: string, text: string): Promise<void> => {
    const { content } = await client.callTool({ name: "echo", arguments: { request } })
    assert.deepEqual(content, [{ type: "text", text }])
  }
  return { client, transport, expect }
}

const countSessions = async (): Promise<number> => (await sessionService.listSessions({ appName })).totalItems

const claim = async (what: string, expected: number): Promise<void> => {
  const sessions = await countSessions()
  console.log(`${what.padEnd(56)} ADK sessions: ${sessions}`)
  assert.equal(sessions, expected)
}

try {
  const chats = await Promise.all(Array.from({ length: CLIENTS }, () => connect()))
  await claim(`${CLIENTS} clients connect`, 0)

  await Promise.all(
    chats.map(async ({ expect }, index) => {
      await expect(`I am ${index}`, `I am ${index}`)
      await expect("still", `I am ${index}, still`)
    })
  )
  await claim("Each has two turns, and sees only its own history", CLIENTS)

  await Promise.all(chats.slice(CLIENTS / 2).map(({ transport }) => transport.terminateSession()))
  await host.drain()
  await claim("Half of them send DELETE", CLIENTS / 2)

  await Promise.all(chats.map(({ client }) => client.close()))
  const deadline = Date.now() + PATIENCE
  while ((await countSessions()) > 0 && Date.now() < deadline) await sleep(50)
  await claim("The rest just leave, and their idle time passes", 0)

  const { client, expect } = await connect({ versionNegotiation: { mode: "auto" } })
  for (let call = 0; call < STATELESS_CALLS; call++) await expect("hello", "hello")
  await client.close()
  await host.drain()
  await claim(`${STATELESS_CALLS} stateless calls (revision 2026-07-28)`, 0)

  const { created, deleted } = await host.stats()
  console.log(`The host created ${created} conversations and deleted ${deleted}.`)
  assert.equal(created, CLIENTS + STATELESS_CALLS)
} finally {
  await host.shutdown()
}
