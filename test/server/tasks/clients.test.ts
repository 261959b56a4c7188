/** The pool and the official clients follow the host's tasks, over sockets and on real stores. */
import * as Sdk2 from "@modelcontextprotocol/client"
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks"
import { Client } from "@modelcontextprotocol/sdk/client/index.js"
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js"
import { Schedule } from "effect"
import { createSessionHub, Endpoint } from "mcp-sessions/promise"
import { describe, expect, it, onTestFinished } from "vitest"
import { poolOn } from "../../foreign/support/realServer.ts"
import { textOf } from "../../support/pool.ts"
import { describeStores } from "../../support/stores.ts"
import { byHeader, eventually } from "../support/app.ts"
import { deployment } from "../support/processes.ts"
import { startTaskAgent } from "./agent.ts"
import { ERAS } from "./support.ts"

const INFO = { name: "official", version: "1" }
const ANSWER = { action: "accept", content: { name: "Ann" } } as const
const task = { timeToLive: "1 minute" } as const

describe("the official client", () => {
  it("of 1.x follows a task, and answers its question", async () => {
    const client = new Client(INFO, { capabilities: { elicitation: {} } })
    client.setRequestHandler(ElicitRequestSchema, () => ANSWER)
    await client.connect(new StreamableHTTPClientTransport(new URL((await startTaskAgent()).url)) as never)
    onTestFinished(() => client.close())
    await client.listTools()
    const seen: Array<any> = []
    for await (const message of client.experimental.tasks.callToolStream({
      name: "agent",
      arguments: { request: "ask" }
    }))
      seen.push(message)
    expect([seen[0].type, textOf(seen.at(-1).result)]).toEqual(["taskCreated", "Hello, Ann"])
  })

  it("of 2.x follows a task, and answers its question", async () => {
    const tasks = new TasksClientExtension()
    const client = new Sdk2.Client(INFO, {
      capabilities: { elicitation: {} },
      extensions: [tasks],
      versionNegotiation: { mode: { pin: "2026-07-28" } }
    })
    await client.connect(new Sdk2.StreamableHTTPClientTransport(new URL((await startTaskAgent()).url)))
    onTestFinished(() => client.close())
    const { taskId } = ((await tasks.callTool({ name: "agent", arguments: { request: "ask" } })) as any).task
    const ended: any = await tasks.waitFor(taskId, {
      onUpdate: async ({ inputRequests = {} }: any) => {
        for (const key of Object.keys(inputRequests)) await tasks.update(taskId, { [key]: ANSWER })
      }
    })
    expect([ended.status, textOf(ended.result)]).toEqual(["completed", "Hello, Ann"])
  })
})

describe.each(ERAS)("in the %s form", (protocol) => {
  const sessionOn = async (url: string, user = "alice") => {
    const pool = await poolOn(Endpoint.http(url, { protocol }))
    return { pool, session: pool.session({ principal: user, headers: { "x-user": user } }) }
  }

  it("the Promise API starts, awaits, answers and cancels", async () => {
    const { url, runs } = await startTaskAgent()
    const { session } = await sessionOn(url)
    const asking = await session.startTask(
      "agent",
      { request: "ask" },
      { handlers: { elicitation: async () => ANSWER } }
    )
    expect(textOf(await asking.result())).toBe("Hello, Ann")
    await asking.cancel()
    const waiting = await session.startTask("agent", { request: "wait" })
    await expect(waiting.result({ signal: AbortSignal.timeout(50) })).rejects.toMatchObject({ name: "TimeoutError" })
    expect([await waiting.status(), runs[1]?.aborted]).toEqual(["working", false])
    await waiting.cancel()
    expect([await waiting.status(), runs[1]?.aborted]).toEqual(["cancelled", true])
    await expect(waiting.result()).rejects.toMatchObject({ _tag: "OutcomeUnknown" })
  })

  it("a task passes through a hub, and is found again by its merged id in another", async () => {
    const [one, two] = [await startTaskAgent(), await startTaskAgent()]
    const hubOf = async () => {
      const endpoint = (url: string) => ({ endpoint: Endpoint.http(url, { protocol }) })
      const hub = await createSessionHub({
        handlers: { elicitation: () => ANSWER },
        servers: { one: endpoint(one.url), two: endpoint(two.url), off: { ...endpoint(one.url), deny: ["agent"] } }
      })
      onTestFinished(() => hub.shutdown())
      return hub
    }
    const first = await hubOf()
    const { id } = await first.session().startTask("two__agent", { request: "wait" })
    await expect(first.session().startTask("off__agent", { request: "a" })).rejects.toMatchObject({
      reason: "arguments"
    })
    await first.shutdown()
    const second = await hubOf()
    expect([id.slice(0, 5), await second.server("two").task(id.slice(5)).status()]).toEqual(["two__", "working"])
    two.release()
    expect(textOf(await second.session().task(id).result())).toBe("wait")
    await expect(
      second
        .session()
        .task(`one__${id.slice(5)}`)
        .result()
    ).rejects.toMatchObject({ _tag: "OutcomeUnknown" })
    const asked = await second.session().startTask("one__agent", { request: "ask" })
    expect([textOf(await asked.result()), one.runs.length, two.runs.length]).toEqual(["Hello, Ann", 1, 1])
  })

  describeStores("a task", (store) => {
    it("is started by one pool on one replica, and collected by another on another, by its owner alone", async () => {
      const options = { store: store.url, namespace: protocol, principal: byHeader }
      const [a, b] = [await startTaskAgent(options), await startTaskAgent(options)]
      const first = await sessionOn(a.url)
      const { id } = await first.session.startTask("agent", { request: "wait" })
      await first.pool.shutdown()
      const [alice, bob] = [await sessionOn(b.url), await sessionOn(b.url, "bob")]
      await expect(bob.session.task(id).cancel()).rejects.toMatchObject({ _tag: "OutcomeUnknown" })
      expect(await alice.session.task(id).status()).toBe("working")
      a.release()
      expect([textOf(await alice.session.task(id).result()), a.runs.length, b.runs.length]).toEqual(["wait", 1, 0])
      const large = "é\u0000".repeat(300_000)
      const other = await alice.session.startTask("agent", { request: large })
      expect(textOf(await (await sessionOn(a.url)).session.task(other.id).result()) === large).toBe(true)
    })
  })
})

describeStores(
  "with replicas in processes of their own",
  (store) => {
    it("a result outlives kill -9, and a running task has failed and is not run again", async () => {
      const app = deployment(store.url, { task, reaper: { holdTimeToLive: 2000, sweepInterval: 200 } })
      const [a, b] = await Promise.all([app.start(), app.start()])
      const sessionOn = async ({ wire }: typeof a) =>
        (await poolOn(Endpoint.http(wire.url, { protocol: "modern" }))).session()
      const [first, second] = [await sessionOn(a), await sessionOn(b)]
      const done = await first.startTask("agent", { request: "quick" })
      await eventually(async () => expect(await done.status()).toBe("completed"))
      const cut = await first.startTask("agent", { request: "hang" })
      await eventually(() => expect(app.entries("begin")).toHaveLength(2))
      a.child.kill("SIGKILL")
      expect(textOf(await second.task(done.id).result())).toBe(app.entries("end")[0]?.id)
      await expect(second.task(cut.id).result()).rejects.toMatchObject({ _tag: "OutcomeUnknown" })
      expect([await second.task(cut.id).status(), app.entries("begin").length]).toEqual(["failed", 2])
    })
  },
  ["postgres"]
)

it.each(ERAS)(
  "a task that ends while a host with no store drains is collected, and no call starts (%s)",
  async (protocol) => {
    const { host, url, runs, release } = await startTaskAgent({ drainTimeout: 30_000 })
    const session = (await poolOn(Endpoint.http(url, { protocol }), { retry: Schedule.recurs(0) })).session()
    const running = await session.startTask("agent", { request: "wait" })
    await expect(running.result({ timeout: 1 } as never)).rejects.toThrow("only the option signal")
    const stopped = host.shutdown()
    await eventually(async () => expect((await fetch(new URL("/healthz", url))).status).toBe(503))
    await expect(session.callTool("agent", { request: "new" })).rejects.toMatchObject({ _tag: "Unavailable" })
    release()
    expect([textOf(await running.result()), runs.length]).toEqual(["wait", 1])
    await stopped
  }
)
