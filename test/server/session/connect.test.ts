import { spawn } from "node:child_process"
import { once } from "node:events"
import { Client } from "@modelcontextprotocol/client"
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio"
import { McpServer as McpServerV1 } from "@modelcontextprotocol/sdk/server/mcp.js"
import { InMemoryTransport } from "@modelcontextprotocol/server"
import { agentServer, type Connection } from "mcp-sessions/promise"
import { describe, expect, it, onTestFinished } from "vitest"
import { bundled } from "../../support/bundled.ts"
import { eventually, serve } from "../support/app.ts"
import { INITIALIZE } from "../support/wire.ts"

const info = { name: "test", version: "1.0.0" }
const auto = { versionNegotiation: { mode: "auto" } } as const
const ask = async (client: any, request = ""): Promise<string> =>
  (await client.callTool({ name: "agent", arguments: { request } })).content[0].text

const serverV1 = (connection: Connection) => {
  const server = new McpServerV1(info)
  server.registerTool("agent", {}, (extra) =>
    connection.withConversation(({ id }) => ({
      content: [{ type: "text" as const, text: `${id} ${extra.requestInfo?.headers["x-user"]}` }]
    }))
  )
  return server
}

describe("connect", () => {
  it("keeps no session for a transport that closes while the factory runs", async () => {
    const [ours, theirs] = InMemoryTransport.createLinkedPair()
    const { host } = await serve({ server: (connection) => theirs.close().then(() => serverV1(connection)) })
    await host.connect(ours).catch(() => {})
    await eventually(async () => expect((await host.stats()).open).toBe(0))
  })

  it.each([
    ["2.x", undefined, {}],
    ["2.x, revision 2026-07-28", undefined, auto],
    ["1.x", serverV1, {}],
    ["1.x, offered the newer revision", serverV1, auto]
  ])("keeps one conversation until the transport closes: a server of SDK %s", async (_, server, options) => {
    const { host, app } = await serve(server && { server })
    const [ours, theirs] = InMemoryTransport.createLinkedPair()
    await host.connect(ours)
    const client = new Client(info, options)
    await client.connect(theirs)
    await ask(client)
    await ask(client)
    expect(app.created).toHaveLength(1)
    await client.close()
    await host.drain()
    expect([app.deleted, (await host.stats()).open]).toEqual([app.created, 0])
  })

  it("answers a call in flight at shutdown, and closes the transport", async () => {
    const { host, app } = await serve({ drainTimeout: 20 })
    const [ours, theirs] = InMemoryTransport.createLinkedPair()
    await host.connect(ours)
    const client = new Client(info)
    await client.connect(theirs)
    const call = expect(ask(client, "wait")).rejects.toThrow(/stopped this call \(shutdown\)/)
    await app.isWaiting
    await host.shutdown()
    await call
    expect([app.signals[0]!.aborted, client.transport]).toEqual([true, undefined])
  })

  it("answers a call whose result the transport cannot send", async () => {
    const { host } = await serve({
      server: agentServer({ name: "agent", run: () => ({ content: [], _meta: { big: 1n } }) })
    })
    const [ours, theirs] = InMemoryTransport.createLinkedPair()
    const send = ours.send.bind(ours)
    ours.send = async (message) => send(JSON.parse(JSON.stringify(message)))
    await host.connect(ours)
    const client = new Client(info)
    await client.connect(theirs)
    const call = client.callTool({ name: "agent", arguments: { request: "" } }, { timeout: 2000 })
    await expect(call).rejects.toThrow(/not JSON/)
  })

  it("deletes the conversation of a transport that throws once it is closed", async () => {
    const { host, app } = await serve()
    const [ours, theirs] = InMemoryTransport.createLinkedPair()
    await host.connect(ours)
    const client = new Client(info)
    await client.connect(theirs)
    const call = expect(ask(client, "wait")).rejects.toThrow()
    await app.isWaiting
    ours.send = () => {
      throw new Error("not connected")
    }
    await client.close()
    await call
    app.release()
    await eventually(() => expect(app.deleted).toEqual(app.created))
  })

  it("serves stdio, and deletes the conversation when its input ends", async () => {
    const args = [await bundled(new URL("../support/stdioHost.ts", import.meta.url))]
    const transport = new StdioClientTransport({ command: process.execPath, args, stderr: "pipe" })
    let stderr = ""
    transport.stderr!.on("data", (chunk) => {
      stderr += chunk
    })
    const client = new Client(info)
    await client.connect(transport)
    const id = await ask(client)
    await client.close()
    await eventually(() => expect(stderr).toContain(`deleted ${id}`))
  })

  it("lets a process on stdio exit by itself when its input ends", async () => {
    const program = await bundled(new URL("../support/stdioHost.ts", import.meta.url))
    const child = spawn(process.execPath, [program], { stdio: ["pipe", "pipe", "ignore"] })
    onTestFinished(() => void child.kill("SIGKILL"))
    child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params: INITIALIZE })}\n`)
    await once(child.stdout, "data")
    child.stdin.end()
    await eventually(() => expect(child.exitCode).toBe(0))
  })
})
