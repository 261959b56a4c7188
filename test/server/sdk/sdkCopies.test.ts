import { createRequire } from "node:module"
import { Client } from "@modelcontextprotocol/client"
import * as Own from "@modelcontextprotocol/server"
import { describe, expect, it } from "vitest"
import { z } from "zod"
import { eventually, serve } from "../support/app.ts"
import { eventsIn, Wire } from "../support/wire.ts"

const Other: typeof Own = createRequire(import.meta.url)("@modelcontextprotocol/server")
const info = { name: "s", version: "1" }
const text = (text: string) => ({ content: [{ type: "text" as const, text }] })

const mcpServer = (): Own.McpServer => {
  const server = new Other.McpServer(info)
  const era = ({ mcpReq }: Own.ServerContext) => text(mcpReq.envelope ? "modern" : "legacy")
  server.registerTool("agent", {}, era)
  server.registerTool("guarded", { scopeChallenge: Other.requireScopes("write") }, era)
  const inputSchema = z.object({ region: z.string().meta({ "x-mcp-header": "Region" }) })
  server.registerTool("routed", { inputSchema }, ({ region }) => text(region))
  return server
}

const plainServer = (): Own.Server => {
  const server = new Other.Server(info, { capabilities: { tools: {} } })
  server.setRequestHandler("tools/call", (_, { mcpReq }) => text(mcpReq.envelope ? "modern" : "legacy"))
  return server
}

describe.each([
  ["McpServer", mcpServer],
  ["Server", plainServer]
])("a %s from the SDK's CommonJS build", (_, server) => {
  it("serves both eras over HTTP", async () => {
    expect(server() instanceof Own.McpServer || server() instanceof Own.Server).toBe(false)
    const { wire } = await serve({ server })
    expect([(await (await wire.open()).ask("")).text, (await wire.in("modern").ask("")).text]).toEqual([
      "legacy",
      "modern"
    ])
  })

  it.each([
    ["legacy", {}],
    ["modern", { versionNegotiation: { mode: "auto" } }]
  ] as const)("serves a transport (%s)", async (era, options) => {
    const { host } = await serve({ server })
    const [ours, theirs] = Own.InMemoryTransport.createLinkedPair()
    await host.connect(ours)
    const client = new Client(info, options)
    await client.connect(theirs)
    expect((await client.callTool({ name: "agent" })).content).toEqual(text(era).content)
  })
})

describe("another copy's McpServer, in revision 2026-07-28", () => {
  it("has its scopes and its parameters' headers checked", async () => {
    const { host } = await serve({ server: mcpServer })
    const wire = new Wire((request) => host.fetch(request, { authInfo: { token: "t", clientId: "c", scopes: [] } })).in(
      "modern"
    )
    const route = (region: string) =>
      wire.with({ "mcp-param-region": region }).request("tools/call", { name: "routed", arguments: { region: "eu" } })
    const answers = [await wire.request("tools/call", { name: "guarded" }), await route("us"), await route("eu")]
    expect(answers.map(({ status }) => status)).toEqual([403, 400, 200])
  })

  it("can be subscribed to", async () => {
    const { host, wire } = await serve({ server: mcpServer })
    const stream = await wire.in("modern").start("subscriptions/listen", { notifications: { toolsListChanged: true } })
    host.notify.toolsChanged()
    const body = stream.text()
    await host.shutdown()
    expect(await body).toContain("notifications/tools/list_changed")
  })
})

describe("a hand-written server", () => {
  it.each(["q-1", "7", "s", "", 7])(
    "gets the answer and the progress of its question %j under its own names",
    async (id) => {
      const received: Array<unknown> = []
      const connect = async (transport: Own.Transport): Promise<void> => {
        transport.onmessage = (message) => {
          if (!Own.isJSONRPCRequest(message)) return void received.push(message)
          const question = {
            jsonrpc: "2.0",
            id,
            method: "roots/list",
            params: { _meta: { progressToken: "mine" } }
          } as const
          if (message.method === "tools/call") void transport.send(question, { relatedRequestId: message.id })
          void transport.send({ jsonrpc: "2.0", id: message.id, result: {} })
        }
      }
      const session = await (await serve({ server: () => ({ connect, close: async () => {} }) })).wire.open()
      const [asked] = eventsIn(await (await session.start("tools/call")).text())
      const progress = { jsonrpc: "2.0", method: "notifications/progress" }
      await session.post({ ...progress, params: { progressToken: asked.params._meta.progressToken, progress: 1 } })
      await session.post({ jsonrpc: "2.0", id: asked.id, result: { roots: [] } })
      await eventually(() =>
        expect(received.slice(1)).toEqual([
          { ...progress, params: { progressToken: "mine", progress: 1 } },
          { jsonrpc: "2.0", id, result: { roots: [] } }
        ])
      )
    }
  )
})
