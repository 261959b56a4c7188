/** Tasks and replay through the built proxy, with our own host behind it. */
import { Client } from "@modelcontextprotocol/sdk/client/index.js"
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import { createSessionPool, Endpoint } from "mcp-sessions/promise"
import { describe, expect, it, onTestFinished } from "vitest"
import { ADVERTISEMENT, ASK, formatKey, KEY } from "../../src/protocol/replay.ts"
import { poolOn } from "../foreign/support/realServer.ts"
import { startTaskAgent } from "../server/tasks/agent.ts"
import { textOf } from "../support/pool.ts"
import { eventually, startProxy } from "./support/command.ts"
import { configOf, ELICITATION, notification, scripted, startPuppet } from "./support/puppets.ts"
import { connected, HttpClient } from "./support/rawClient.ts"

const handlers = { elicitation: () => ({ action: "accept", content: { name: "Ann" } }) as const }

describe.each([
  { protocol: "legacy", isMerged: false },
  { protocol: "legacy", isMerged: true },
  { protocol: "modern", isMerged: false },
  { protocol: "modern", isMerged: true }
] as const)("a client's task ($protocol, merged: $isMerged)", ({ protocol, isMerged }) => {
  it("is asked its question, cancelled, and collected through another proxy", async () => {
    const agent = await startTaskAgent()
    const target = isMerged ? configOf({ a: { url: agent.url } }) : [agent.url]
    const tool = isMerged ? "a__agent" : "agent"
    const sessionOn = async (url: string) => (await poolOn(Endpoint.http(url, { protocol }), { handlers })).session()
    const [first, second] = await Promise.all([startProxy(target), startProxy(target)])
    const session = await sessionOn(first.url)

    expect(textOf(await (await session.startTask(tool, { request: "ask" })).result())).toBe("Hello, Ann")
    const [kept, doomed] = [
      await session.startTask(tool, { request: "wait" }),
      await session.startTask(tool, { request: "wait" })
    ]
    await doomed.cancel()
    expect([await kept.status(), await doomed.status()]).toEqual(["working", "cancelled"])

    await first.stop("SIGKILL")
    agent.release()
    expect(textOf(await (await sessionOn(second.url)).task(kept.id).result())).toBe("wait")
  })
})

describe("a task of a server with sessions", () => {
  const TOOLS = [{ name: "write", inputSchema: { type: "object" }, execution: { taskSupport: "required" } }]
  const HANDLE = '{"task":{"taskId":"t","status":"working"}}'

  it("has its progress passed on after the call's answer, and may be awaited for longer than --timeout", async () => {
    const puppet = await startPuppet("http", { tools: TOOLS })
    const { client } = await connected("http", ["--timeout", "3s", ...puppet.target])
    await client.call({ ...scripted({ result: HANDLE }), task: {}, _meta: { progressToken: "mine" } })
    const { progressToken } = puppet.received("tools/call")[0]!.message.params._meta
    const later = [notification("notifications/progress", { progressToken, progress: 1 })]
    const awaited = client.request("tasks/result", { taskId: "t", script: JSON.stringify({ later, hold: true }) })
    await eventually(() => expect(puppet.received("tasks/result")).toHaveLength(1))

    expect((await client.call(scripted({ hold: true }))).error.data.reason).toBe("timeout")
    await client.request("flush")
    expect((await awaited).error).toBeUndefined()
    expect((await client.hear("notifications/progress")).message.params).toEqual({ progressToken: "mine", progress: 1 })
  })

  it("is not within reach of clients that share the session", async () => {
    const puppet = await startPuppet("http")
    const { url } = await startProxy(["--mode", "shared", ...puppet.target])
    for (const client of [await new HttpClient(url).open(), new HttpClient(url, "modern")]) {
      expect((await client.request("tasks/list")).error.code).toBe(-32601)
      await client.call({ name: "read", task: {} })
    }
    expect(puppet.received("tasks/list")).toEqual([])
    expect(puppet.received("tools/call").map(({ message }) => message.params.task)).toEqual([undefined, undefined])
  })

  it("that the proxy follows for one client does not draw the question of another's cancelled call", async () => {
    const puppet = await startPuppet("http", { tools: TOOLS })
    const { url } = await startProxy(["--mode", "shared", ...puppet.target])
    const [alice, bob] = [await new HttpClient(url).open(), await new HttpClient(url).open()]
    alice.call(scripted({ result: HANDLE })).catch(() => {})
    await eventually(() => expect(puppet.received("tasks/get")).not.toEqual([]))
    const script = JSON.stringify({ hold: true, later: [`{"jsonrpc":"2.0","id":"q",${ELICITATION}}`] })
    bob.request("slow", { script }, "doomed").catch(() => {})
    await eventually(() => expect(puppet.received("slow")).toHaveLength(1))
    await bob.notify("notifications/cancelled", { requestId: "doomed" })
    await eventually(() => expect(puppet.received("notifications/cancelled")).toHaveLength(1))

    const headers = { "mcp-session-id": puppet.sessions()[0]! }
    await fetch(puppet.target[0]!, { method: "POST", headers, body: '{"jsonrpc":"2.0","id":1,"method":"flush"}' })
    const answer = await eventually(() => puppet.received().find(({ message }) => message.id === "q")!.message)
    expect([answer.error?.code, alice.heard]).toEqual([-32603, []])
    alice.vanish()
  })

  it("does not use up the news of a loss with a poll", async () => {
    const puppet = await startPuppet("http")
    const { client } = await connected("http", ["--on-lost", "fail", ...puppet.target])
    puppet.forget()
    expect((await client.request("tasks/get", { taskId: "t" })).error).toBeUndefined()
    expect((await client.call()).error.data._tag).toBe("SessionTerminated")
  })

  it.each(["shared", "merged"])("is followed by a %s proxy, for a client that makes a plain call", async (kind) => {
    const everything = ["node_modules/@modelcontextprotocol/server-everything/dist/index.js", "stdio"]
    const merged = configOf({ a: { command: process.execPath, args: everything } })
    const { url } = await startProxy(
      kind === "merged" ? merged : ["--mode", "shared", "--", process.execPath, ...everything]
    )
    const official = new Client({ name: "official", version: "1" })
    await official.connect(new StreamableHTTPClientTransport(new URL(url)) as never)
    onTestFinished(() => official.close())
    await official.listTools()
    const call = { name: `${kind === "merged" ? "a__" : ""}simulate-research-query`, arguments: { topic: "tea" } }
    const reports: Array<unknown> = []
    const [ofSession, { result }] = await Promise.all([
      official.callTool(call, undefined, { onprogress: (report) => reports.push(report) }),
      new HttpClient(url, "modern").call(call)
    ])
    for (const each of [ofSession, result]) expect(textOf(each)).toContain("tea")
    expect(reports).not.toEqual([])
  })
})

it("no failure of a request about a call that has begun says that it did not run", async () => {
  const puppet = await startPuppet("http")
  const proxy = await startProxy(puppet.target)
  const client = new HttpClient(proxy.url, "modern")
  const params = scripted({ ask: ELICITATION })
  const { requestState } = (await client.call(params)).result
  client.call(scripted({ hold: true })).catch(() => {})
  await eventually(() => expect(puppet.received("tools/call")).toHaveLength(2))
  proxy.child.kill("SIGTERM")
  await eventually(async () => expect((await client.call()).error.data._tag).toBe("Unavailable"))
  expect((await client.call({ ...params, requestState })).error.data._tag).toBe("OutcomeUnknown")

  const busy = await startPuppet("http", {
    intercept: (_, response) => Boolean(response.writeHead(503, { "retry-after": "86400" }).end())
  })
  const other = new HttpClient((await startProxy(busy.target)).url, "modern")
  const replies = await Promise.all([other.call(), other.call({ name: "read", requestState: "a" })])
  expect(replies.map(({ error }) => error.data._tag)).toEqual(["Unavailable", "OutcomeUnknown"])
})

describe("--replay", () => {
  it.each(["legacy", "modern"] as const)("keeps the outcome of a call whose connection dropped (%s)", async (era) => {
    const puppet = await startPuppet("http", { eras: era })
    const { url } = await startProxy(["--replay", ...puppet.target])
    const { log, time, timeToLive } = (await new HttpClient(url, "modern").request("server/discover")).result._meta[
      ADVERTISEMENT
    ]
    const _meta = { [KEY]: formatKey(log, time + timeToLive, crypto.randomUUID()) }
    const [cut, next] = [await new HttpClient(url, era).open(), new HttpClient(url, era)]
    Object.assign(next.headers, cut.headers)
    cut.call({ ...scripted({ hold: true, result: '{"content":[],"paid":true}' }), _meta }).catch(() => {})
    await eventually(() => expect(puppet.received("tools/call")).toHaveLength(1))
    cut.vanish()

    await next.request("flush", {}, "flush")
    expect((await next.request(ASK, { _meta })).result.response.result.paid).toBe(true)
    expect(puppet.received("tools/call").map(({ text }) => text.includes(KEY))).toEqual([false])
  })

  it("lets a pool, and any client, refresh a forwarded token", async () => {
    const puppet = await startPuppet("http", {
      intercept: ({ authorization }, response) =>
        authorization === "Bearer old" && Boolean(response.writeHead(401).end())
    })
    const { url } = await startProxy(["--replay", "--forward-header", "authorization", ...puppet.target])
    let token = "first"
    const pool = await poolOn(Endpoint.http(url), {
      headers: () => ({ authorization: `Bearer ${token}` }),
      onUnauthorized: () => {
        token = "new"
      }
    })
    const session = pool.session({ principal: "alice" })
    await session.ping()
    token = "old"
    await session.callTool("write")
    expect(puppet.received("tools/call")).toHaveLength(1)

    const client = await new HttpClient(url).open()
    Object.assign(client.headers, { authorization: "Bearer old", "mcp-protocol-version": "2025-11-25" })
    expect((await client.call()).status).toBe(401)
  })

  it("lets the official client resume a stream", async () => {
    const puppet = await startPuppet("http")
    const { url } = await startProxy(["--replay", ...puppet.target])
    // Each tool call's stream ends after its first chunk.
    const cutting: typeof fetch = async (input, init) => {
      const response = await fetch(input, init)
      if (!String(init?.body).includes("tools/call")) return response
      const reader = response.body!.getReader()
      const { value } = await reader.read()
      await reader.cancel()
      return new Response(value, response)
    }
    const client = new Client({ name: "official", version: "1" })
    await client.connect(new StreamableHTTPClientTransport(new URL(url), { fetch: cutting }) as never)
    onTestFinished(() => client.close())
    const called = client.callTool(scripted({ hold: true, result: '{"content":[],"paid":true}' }))
    await eventually(() => expect(puppet.received("tools/call")).toHaveLength(1))
    await client.listTools()
    await client.transport!.send({ jsonrpc: "2.0", id: "flush", method: "flush" })
    expect((await called).paid).toBe(true)
  })

  it.each(["legacy", "modern"] as const)("of a server is not offered to the proxy's clients (%s)", async (protocol) => {
    const agent = await startTaskAgent({ replay: true })
    const { url } = await startProxy([agent.url])
    const client = new HttpClient(url, protocol)
    const hello = { protocolVersion: "2025-11-25", capabilities: {}, clientInfo: { name: "raw", version: "1" } }
    const { text } = await (protocol === "legacy"
      ? client.request("initialize", hello)
      : client.request("server/discover"))
    expect([text.includes("capabilities"), text.includes(ADVERTISEMENT)]).toEqual([true, false])

    await using pool = await createSessionPool({ endpoint: Endpoint.http(url, { protocol }) })
    expect(textOf(await pool.session().callTool("agent", { request: "once" }))).toBe("once")
    expect(agent.requests).toEqual(["once"])
  })
})
