import { spawn } from "node:child_process"
import { once } from "node:events"
import { createServer, type RequestListener } from "node:http"
import type { AddressInfo } from "node:net"
import * as NodeHttpServer from "@effect/platform-node/NodeHttpServer"
import { getRequestListener } from "@hono/node-server"
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client"
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio"
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js"
import { StreamableHTTPClientTransport as TransportV1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import { McpServer as McpServerV1 } from "@modelcontextprotocol/sdk/server/mcp.js"
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js"
import { InMemoryTransport, McpServer } from "@modelcontextprotocol/server"
import { Effect, Layer } from "effect"
import * as HttpRouter from "effect/http/HttpRouter"
import express from "express"
import { Hono } from "hono"
import { agentServer, type Connection, createSessionPool, Endpoint } from "mcp-sessions/promise"
import { SessionHost } from "mcp-sessions/server"
import { describe, expect, it, onTestFinished } from "vitest"
import { eventually, makeApp, serve } from "./support/app.ts"
import { INITIALIZE, Wire } from "./support/wire.ts"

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

const listenOn = async (listener: RequestListener): Promise<string> => {
  const server = createServer(listener).listen(0, "127.0.0.1")
  onTestFinished(() => void server.close().closeAllConnections())
  await once(server, "listening")
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`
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

describe("connect", () => {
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
    const args = ["--import", "tsx", new URL("./support/stdioHost.ts", import.meta.url).pathname]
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
    const program = new URL("./support/stdioHost.ts", import.meta.url).pathname
    const child = spawn(process.execPath, ["--import", "tsx", program], { stdio: ["pipe", "pipe", "ignore"] })
    onTestFinished(() => void child.kill("SIGKILL"))
    child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params: INITIALIZE })}\n`)
    await once(child.stdout, "data")
    child.stdin.end()
    await eventually(() => expect(child.exitCode).toBe(0))
  })
})

describe("mounted in an existing app", () => {
  const converse = async (wire: Wire): Promise<void> => {
    const session = await wire.open()
    await session.ask("a")
    expect((await session.ask("b")).text).toBe("a,b")
    expect((await wire.in("modern").ask("c")).text).toBe("c")
    const stream = await session.raw({ method: "GET" })
    expect([stream.status, (await session.close()).status]).toEqual([200, 200])
    await stream.text()
  }

  it("works behind express.json(), and takes req.auth", async () => {
    const { host } = await serve({ principal: ({ authInfo }) => authInfo?.clientId })
    const app = express()
    app.use(express.json(), (request, _, next) => {
      Object.assign(request, { auth: { token: "t", clientId: "alice", scopes: [] } })
      next()
    })
    app.all("/api/agent", host.nodeHandler)
    await converse(Wire.to(`${await listenOn(app)}/api/agent`))
  })

  it("works in Hono, after a middleware has read the body", async () => {
    const { host } = await serve()
    const app = new Hono().all("/api/agent", async ({ req }) =>
      host.fetch(req.raw, { principal: "alice", parsedBody: req.method === "POST" ? await req.json() : undefined })
    )
    const listener = getRequestListener(app.fetch, { overrideGlobalObjects: false })
    await converse(Wire.to(`${await listenOn(listener)}/api/agent`))
  })

  it("works in an Effect HttpRouter", async () => {
    const { server, conversations, histories } = makeApp()
    const node = createServer()
    const layer = HttpRouter.serve(SessionHost.route("/api/agent"), {
      disableLogger: true,
      disableListenLog: true
    }).pipe(
      Layer.provide(SessionHost.layer({ server, conversations })),
      Layer.provide(NodeHttpServer.layer(() => node, { port: 0, host: "127.0.0.1" }))
    )
    const url = () => `http://127.0.0.1:${(node.address() as AddressInfo).port}/api/agent`
    await Effect.runPromise(
      Effect.provide(
        Effect.promise(() => converse(Wire.to(url()))),
        layer
      )
    )
    expect(histories.size).toBe(0)
  })
})
