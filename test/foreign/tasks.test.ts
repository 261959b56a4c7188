/** The pool follows the tasks of servers that others wrote. */
import { randomUUID } from "node:crypto"
import { join } from "node:path"
import { fileURLToPath } from "node:url"
import { Client } from "@modelcontextprotocol/sdk/client/index.js"
import { InMemoryTaskMessageQueue, InMemoryTaskStore as Store1 } from "@modelcontextprotocol/sdk/experimental/tasks"
import { McpServer as Server1 } from "@modelcontextprotocol/sdk/server/mcp.js"
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js"
import { ElicitResultSchema } from "@modelcontextprotocol/sdk/types.js"
import { McpServer } from "@modelcontextprotocol/server"
import { InMemoryTaskStore, TasksExtension } from "@modelcontextprotocol/server/ext/tasks"
import { Endpoint, type Session } from "mcp-sessions/promise"
import { describe, expect, it, onTestFinished } from "vitest"
import { serve } from "../server/support/app.ts"
import { listenOnLoopback } from "../server/support/issuer.ts"
import { textOf } from "../support/pool.ts"
import { binOf, skips } from "./support/installed.ts"
import { eventually, poolOn, scratchFolder, startServer } from "./support/realServer.ts"

const QUESTION = {
  message: "Who?",
  requestedSchema: { type: "object", properties: { value: { type: "string" } } }
} as const
const handlers: Session.Handlers = { elicitation: () => ({ action: "accept", content: { value: "Ann" } }) }
const text = (text: string) => ({ content: [{ type: "text" as const, text }] })
const TOOLS = ["done", "broken", "ask", "never"]

const sdk1 = async () => {
  const [taskStore, ids] = [new Store1(), [] as Array<string>]
  onTestFinished(() => taskStore.cleanup())
  const capabilities = { tasks: { cancel: {}, requests: { tools: { call: {} } } } }
  const taskMessageQueue = new InMemoryTaskMessageQueue()
  const server = new Server1({ name: "one", version: "1" }, { capabilities, taskStore, taskMessageQueue })
  for (const name of TOOLS) {
    const createTask = async ({ taskStore: store }: any) => {
      const task = await store.createTask({ ttl: 60_000, pollInterval: 50 })
      const { taskId } = task
      ids.push(taskId)
      setTimeout(async () => {
        if (name === "done") await store.storeTaskResult(taskId, "completed", text("done"))
        if (name === "broken") await store.storeTaskResult(taskId, "failed", { ...text("It broke."), isError: true })
        if (name !== "ask") return
        await store.updateTaskStatus(taskId, "input_required")
        const request = { method: "elicitation/create", params: QUESTION }
        const { content } = await server.server.request(request, ElicitResultSchema, { relatedTask: { taskId } })
        await store.storeTaskResult(taskId, "completed", text(String(content?.value)))
      }, 20)
      return { task }
    }
    server.experimental.tasks.registerToolTask(name, { execution: { taskSupport: "required" } }, {
      createTask
    } as never)
  }
  server.registerTool("plain", {}, () => text(String(ids.push("plain"))))
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID })
  await server.connect(transport as never)
  const url = await listenOnLoopback((request, response) => void transport.handleRequest(request, response))
  const statusOf = async (id: string) => (await taskStore.getTask(id, transport.sessionId))?.status
  return { endpoint: Endpoint.http(url), ids, statusOf }
}

const sdk2 = async () => {
  const [store, ids] = [new InMemoryTaskStore(), [] as Array<string>]
  onTestFinished(() => store.close())
  const server = (): McpServer => {
    const tasks = new TasksExtension(store, { defaultPollIntervalMs: 50 })
    const made = new McpServer({ name: "two", version: "1" }, { extensions: [tasks] })
    for (const name of TOOLS) {
      made.registerTool(name, {}, async (context) => {
        const created = await tasks.create(context)
        const task = store.handle(created.taskId)
        ids.push(created.taskId)
        setTimeout(async () => {
          if (name === "done") await task.complete(text("done"))
          if (name === "broken") await task.complete({ ...text("It broke."), isError: true })
          if (name !== "ask") return
          const { who }: any = await task.requireInput({ who: { method: "elicitation/create", params: QUESTION } })
          await task.complete(text(who.content.value))
        }, 20)
        return created
      })
    }
    return made
  }
  const { url } = await (await serve({ server, drainTimeout: 0 })).host.listen({ port: 0 })
  const statusOf = async (id: string) => (await store.get(id))?.status
  return { endpoint: Endpoint.http(url, { protocol: "modern" }), ids, statusOf }
}

describe.each([
  ["the SDK 1.32", sdk1],
  ["the SDK's 2.x extension", sdk2]
])("a task of %s", (_, start) => {
  it("is followed by callTool with no listing first, to its result, its error or through its question", async () => {
    const { endpoint, ids } = await start()
    const session = (await poolOn(endpoint, { handlers })).session()
    expect(textOf(await session.callTool("done"))).toBe("done")
    await expect(session.callTool("broken")).rejects.toMatchObject({ _tag: "ToolError", tool: "broken" })
    expect([textOf(await session.callTool("ask")), ids.length]).toEqual(["Ann", 3])
  })

  it("is cancelled with its call, or by its handle", async () => {
    const { endpoint, ids, statusOf } = await start()
    const session = (await poolOn(endpoint)).session()
    const controller = new AbortController()
    const call = session.callTool("never", {}, { signal: controller.signal, onProgress: () => {} }).catch(() => {})
    await eventually(() => expect(ids).toHaveLength(1))
    const task = await session.startTask("never")
    expect(await session.task(task.id).status()).toBe("working")
    await task.cancel()
    controller.abort()
    await call
    await eventually(async () => expect(await Promise.all(ids.map(statusOf))).toEqual(["cancelled", "cancelled"]))
    await expect(task.result()).rejects.toMatchObject({ _tag: "OutcomeUnknown" })
    await expect(session.task("nothing").result()).rejects.toMatchObject({ _tag: "OutcomeUnknown" })
  })

  it("is followed for a framework's client, which knows nothing of it", async () => {
    const session = (await poolOn((await start()).endpoint)).session()
    const client = new Client({ name: "framework", version: "1" }, { capabilities: { elicitation: {} } })
    client.fallbackRequestHandler = async () => ({ action: "accept", content: { value: "Bea" } })
    await client.connect(session.transport() as never)
    await client.listTools()
    expect(textOf((await client.callTool({ name: "ask" })) as never)).toBe("Bea")
    expect(await client.callTool({ name: "broken" })).toMatchObject({ isError: true })
  })
})

describe("with the SDK 1.32", () => {
  it("startTask does not send a plain tool, which that server would run and then refuse", async () => {
    const { endpoint, ids } = await sdk1()
    const session = (await poolOn(endpoint)).session()
    await expect(session.startTask("plain")).rejects.toMatchObject({ _tag: "RequestError", reason: "arguments" })
    expect([ids.length, textOf(await session.callTool("plain"))]).toEqual([0, "1"])
  })

  it("a framework's client that asks for a task gets the server's own", async () => {
    const { endpoint, ids } = await sdk1()
    const client = new Client({ name: "framework", version: "1" })
    await client.connect((await poolOn(endpoint)).session().transport() as never)
    await client.listTools()
    const seen: Array<any> = []
    for await (const message of client.experimental.tasks.callToolStream({ name: "done" })) seen.push(message)
    expect([[seen[0].task.taskId], textOf(seen.at(-1).result)]).toEqual([ids, "done"])
  })
})

describe.skipIf(skips("python"))("a task of FastMCP", () => {
  it("is followed to its result, its error or through its question, and can be cancelled", async () => {
    const cwd = scratchFolder()
    const { origin } = await startServer((port) => ({
      command: join(binOf("python"), "python"),
      args: [fileURLToPath(new URL("programs/taskServer.py", import.meta.url)), String(port)],
      cwd,
      env: { HOME: cwd, FASTMCP_CHECK_FOR_UPDATES: "off" }
    }))
    const session = (await poolOn(Endpoint.http(`${origin}/mcp`))).session()
    // The first call's handlers declare the session's capabilities.
    expect(textOf(await session.callTool("ask", {}, { handlers }))).toBe("Ann")
    expect(textOf(await session.callTool("slow", { text: "a" }))).toBe("a")
    await expect(session.callTool("broken")).rejects.toMatchObject({ _tag: "ToolError" })
    const task = await session.startTask("slow", { text: "b", seconds: 60 })
    await eventually(async () => expect(textOf(await session.callTool("count"))).toBe("a,b"))
    await task.cancel()
    await expect(session.task(task.id).result()).rejects.toMatchObject({ _tag: "OutcomeUnknown" })
  })
})
