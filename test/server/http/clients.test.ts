import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client"
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js"
import { StreamableHTTPClientTransport as TransportV1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import { McpServer as McpServerV1 } from "@modelcontextprotocol/sdk/server/mcp.js"
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js"
import { McpServer } from "@modelcontextprotocol/server"
import { type Connection, createSessionPool, Endpoint } from "mcp-sessions/promise"
import { describe, expect, it, onTestFinished } from "vitest"
import { serve } from "../support/app.ts"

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

describe("real clients", () => {
  it.each([
    ["1.x", () => new ClientV1(info), TransportV1, false, "a,b"],
    ["1.x, stateless", () => new ClientV1(info), TransportV1, true, "b"],
    ["2.x", () => new Client(info), StreamableHTTPClientTransport, false, "a,b"],
    ["2.x, stateless", () => new Client(info), StreamableHTTPClientTransport, true, "b"],
    ["2.x, revision 2026-07-28", () => new Client(info, auto), StreamableHTTPClientTransport, false, "b"]
  ])("the official client leaves nothing behind: %s", async (_, make, Transport, stateless, second) => {
    const { host, app } = await serve({ stateless })
    const [client, transport] = [make(), new Transport(new URL((await host.listen({ port: 0 })).url))]
    await client.connect(transport as never)
    await ask(client, "a")
    expect(await ask(client, "b")).toBe(second)
    await transport.terminateSession()
    await client.close()
    await host.drain()
    expect([app.created.length > 0, app.histories.size]).toEqual([true, 0])
  })

  it("a client that offers the newer revision falls back for a server of SDK 1.x, which sees its headers", async () => {
    const { host, app } = await serve({ server: serverV1 })
    const client = new Client(info, auto)
    const requestInit = { headers: { "x-user": "alice" } }
    await client.connect(
      new StreamableHTTPClientTransport(new URL((await host.listen({ port: 0 })).url), { requestInit })
    )
    expect([await ask(client), await ask(client)]).toEqual(Array(2).fill(`${app.created[0]} alice`))
    await client.close()
  })

  it("a handler can ask the client a question", async () => {
    const { host } = await serve({
      server: () => {
        const server = new McpServer(info)
        server.registerTool("agent", {}, async ({ mcpReq }) => {
          const requestedSchema = { type: "object", properties: { name: { type: "string" } } } as const
          const { content } = await mcpReq.elicitInput({ message: "Who?", requestedSchema })
          return { content: [{ type: "text", text: `${content?.name}` }] }
        })
        return server
      }
    })
    const client = new ClientV1(info, { capabilities: { elicitation: {} } })
    client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: { name: "Ada" } }))
    await client.connect(new TransportV1(new URL((await host.listen({ port: 0 })).url)) as never)
    expect(await ask(client)).toBe("Ada")
    await client.close()
  })

  it("a subscription hears of changes, and takes no place", async () => {
    const { host, wire } = await serve({ capacity: 1 })
    const response = await wire
      .in("modern")
      .start("subscriptions/listen", { notifications: { toolsListChanged: true } })
    expect((await wire.in("modern").ask("a")).text).toBe("a")
    host.notify.toolsChanged()
    await host.shutdown()
    expect(await response.text()).toContain("notifications/tools/list_changed")
  })

  it("our pool heals across a restart of the host", async () => {
    const first = await serve()
    const { url } = await first.host.listen({ port: 0 })
    const pool = await createSessionPool({ endpoint: Endpoint.http(url), logger: () => {} })
    onTestFinished(() => pool.shutdown())
    const say = async (request: string) =>
      ((await pool.session().callTool("agent", { request })).content[0] as any).text
    await say("a")
    expect(await say("b")).toBe("a,b")
    await first.host.shutdown()
    const second = await serve()
    await second.host.listen({ port: Number(new URL(url).port) })
    expect(await say("c")).toBe("c")
    await pool.shutdown()
    await second.host.drain()
    expect([first.app.histories.size, second.app.histories.size]).toEqual([0, 0])
  })
})
