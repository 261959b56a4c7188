/** The hub of the Promise API, on real sockets and children, with the official SDK's servers and client. */
import { mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { fileURLToPath } from "node:url"
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client"
import { createSessionHost, createSessionHub, Endpoint, type SessionHub } from "mcp-sessions/promise"
import { describe, expect, it, onTestFinished } from "vitest"
import { eventually } from "../server/support/app.ts"
import { textOf } from "../support/pool.ts"
import { isRunning } from "../support/processes.ts"
import { DONE, scriptedEndpoint } from "../support/scripted.ts"
import { ALICE, BOB, namesOf, TOOLS_CHANGED } from "./support/hub.ts"
import { library } from "./support/library.mjs"

const child = (...args: Array<string>) => ({
  command: process.execPath,
  args: [fileURLToPath(new URL("support/library.mjs", import.meta.url)), ...args]
})

const serve = async () => {
  const methods: Array<string> = []
  const principal = ({ request }: { request: Request }) => {
    methods.push(request.headers.get("mcp-method") ?? "")
    return "anybody"
  }
  const host = await createSessionHost({ server: library, principal })
  onTestFinished(() => host.shutdown())
  return { host, methods, url: (await host.listen({ port: 0 })).url }
}

const start = async (options: SessionHub.Options) => {
  const hub = await createSessionHub({ listTimeout: "1 minute", logger: () => {}, ...options })
  onTestFinished(() => hub.shutdown())
  return hub
}

describe("a hub", () => {
  it.each(["stdio", "legacy", "modern"] as const)(
    "renames resources, links and prompts, and finds them again: %s",
    async (kind) => {
      const entry = kind === "stdio" ? child() : { endpoint: Endpoint.http((await serve()).url, { protocol: kind }) }
      const session = (await start({ servers: { Books: entry } })).session(ALICE)
      expect((await session.listTools())[0]).toMatchObject({
        name: "Books__find",
        _meta: { ui: { resourceUri: "ui://Books+shelf/view" } }
      })
      expect((await session.callTool("Books__find")).content).toMatchObject([
        { uri: "Books+book://1" },
        { resource: { uri: "Books+book://2" } }
      ])
      const [[view], [books], [prompt]] = [
        await session.listResources(),
        await session.listResourceTemplates(),
        await session.listPrompts()
      ]
      expect([view!.uri, books!.uriTemplate]).toEqual(["ui://Books+shelf/view", "Books+book://{id}"])
      expect((await session.readResource(view!.uri)).contents).toEqual([
        { uri: view!.uri, text: "Text of ui://shelf/view" }
      ])
      expect((await session.readResource(new URL("Books+book://1").href)).contents).toMatchObject([
        { text: "Text of book://1" }
      ])
      expect((await session.getPrompt(prompt!.name, { topic: "x" })).messages[0]?.content).toMatchObject({
        uri: "Books+book://1"
      })
      const values = async (ref: any, name: string) =>
        (await session.complete({ ref, argument: { name, value: "" } })).completion.values
      expect(await values({ type: "ref/prompt", name: prompt!.name }, "topic")).toEqual(["birds"])
      expect(await values({ type: "ref/resource", uri: books!.uriTemplate }, "id")).toEqual(["1", "2"])
    }
  )

  it("keeps a list of revision 2026-07-28 until its subscription announces a change", async () => {
    const { host, url, methods } = await serve()
    const hub = await start({ servers: { books: { endpoint: Endpoint.http(url, { protocol: "modern" }) } } })
    const lists = async () => (await hub.tools()) && methods.filter((method) => method === "tools/list").length
    await eventually(async () => expect(await lists()).toBe(await lists()))
    const before = await lists()
    host.notify.toolsChanged()
    await eventually(async () => expect(await lists()).toBe(before + 1))
    expect(await lists()).toBe(before + 1)
  })

  it("routes a subscription by its URI", async () => {
    const session = (await start({ servers: { books: { url: (await serve()).url } } })).session()
    const changes = session.subscribe("books+book://1")[Symbol.asyncIterator]()
    let change: unknown
    void changes.next().then(({ value }) => (change = value))
    await eventually(async () => {
      await session.callTool("books__touch")
      expect(change).toEqual({ type: "updated", uri: "books+book://1" })
    })
    await changes.return?.()
  })

  it("routes a task by its id", async () => {
    const { endpoint, sent } = scriptedEndpoint(({ method, id, params, response }) => {
      const result = {
        "tools/call": { task: { taskId: "7" } },
        "tasks/get": { taskId: params?.taskId },
        "tasks/result": DONE
      }[method]
      return result !== undefined && response.answer({ id, result })
    })
    const session = (await start({ servers: { "slow.jobs": { endpoint }, other: child() } })).session()
    const prefix = (await (await start({ servers: { "slow.jobs": child() } })).tools()).tools[0]!.name.split("__")[0]
    const { taskId } = (await session.request("tools/call", { name: `${prefix}__run`, task: {} })).task as any
    expect(await session.request("tasks/get", { taskId })).toEqual({ taskId })
    expect(await session.request("tasks/result", { taskId })).toEqual(DONE)
    expect(sent("tasks/result")[0]?.params).toEqual({ taskId: "7" })
  })

  it.each(["fetch", "transport"])("serves the official client through %s, notifications included", async (way) => {
    const session = (await start({ servers: { books: { url: (await serve()).url, deny: ["pid"] } } })).session(ALICE)
    const client = new Client({ name: "test", version: "1" })
    const updated = new Set<string>()
    client.setNotificationHandler("notifications/resources/updated", ({ params }) => void updated.add(params.uri))
    const url = new URL("http://hub.invalid")
    await client.connect(
      way === "fetch" ? new StreamableHTTPClientTransport(url, { fetch: session.fetch }) : session.transport()
    )
    onTestFinished(() => client.close())
    expect(namesOf((await client.listTools()).tools)).toEqual(["books__find", "books__touch"])
    await expect(client.callTool({ name: "books__pid" })).rejects.toMatchObject({ code: -32602 })
    await client.subscribeResource({ uri: "books+book://1" })
    await eventually(async () => {
      await client.callTool({ name: "books__touch" })
      expect([...updated]).toEqual(["books+book://1"])
    })
  })

  it("lists without a child that is still starting, and announces it when it has", async () => {
    const folder = mkdtempSync(join(tmpdir(), "hub-"))
    onTestFinished(() => rmSync(folder, { recursive: true }))
    const hub = await start({
      servers: { slow: child(join(folder, "go")), missing: { command: join(folder, "none") } },
      listTimeout: 200
    })
    const heard = hub.session().notifications[Symbol.asyncIterator]()
    const next = heard.next()
    expect((await hub.tools()).unavailable.map(({ server }) => server)).toEqual(["slow", "missing"])
    writeFileSync(join(folder, "go"), "")
    expect((await next).value).toEqual({ method: TOOLS_CHANGED })
    expect(namesOf((await hub.tools()).tools)).toContain("slow__find")
    expect((await hub.stats()).totals.opened).toBe(1)
  })

  it("keeps children to maxProcesses across servers, and leaves sessions over HTTP alone", async () => {
    const hub = await start({
      servers: { a: child(), b: child(), web: { url: (await serve()).url } },
      maxProcesses: 1,
      acquireTimeout: 0
    })
    const pidOf = async (server: string) => Number(textOf(await hub.session(ALICE).callTool(`${server}__pid`)))
    await pidOf("web")
    const pids = [await pidOf("a"), await pidOf("b")]
    expect(pids.map(isRunning)).toEqual([false, true])
    await using _lease = await hub.lease("b", ALICE)
    await expect(hub.server("a", BOB).ping()).rejects.toThrow("raise maxProcesses")
    await hub.server("web", BOB).ping()
    expect((await hub.sessions()).map(({ server }) => server)).toEqual(["web", "b", "web"])
  })

  it("starts a user's program only if permit says so, with none of the operator's environment", async () => {
    const script = fileURLToPath(new URL("../support/programs/stdioServer.mjs", import.meta.url))
    const entry = { command: process.execPath, args: [script] }
    const hub = await start({
      sharedServers: { ours: entry },
      servers: async () => ({ theirs: entry }),
      permit: async ({ principal }) => principal === "alice",
      env: async ({ server }) => ({ API_KEY: `key of ${server}` })
    })
    const keyOf = async (server: string, identity: object) =>
      textOf(await hub.session(identity).callTool(`${server}__env`, { name: "API_KEY" }))
    expect([await keyOf("ours", ALICE), await keyOf("theirs", ALICE)]).toEqual(["key of ours", "undefined"])
    await expect(keyOf("theirs", BOB)).rejects.toThrow("permit refused it")
  })
})
