import { randomUUID } from "node:crypto"
import { setTimeout as sleep } from "node:timers/promises"
import { it as effectIt } from "@effect/vitest"
import { type AuthInfo, InMemoryTransport, McpServer } from "@modelcontextprotocol/server"
import { InMemoryTaskStore, TASKS_EXTENSION_ID, TasksExtension } from "@modelcontextprotocol/server/ext/tasks"
import { Effect } from "effect"
import type { Connection, SessionHost } from "mcp-sessions/promise"
import { SessionHost as Host } from "mcp-sessions/server"
import { describe, expect, it, onTestFinished, vi } from "vitest"
import { describeStores } from "../../support/stores.ts"
import { byHeader, eventually, gate, makeApp, serve } from "../support/app.ts"
import { pass } from "../support/cluster.ts"
import { ENVELOPE, read, Wire } from "../support/wire.ts"

const CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
const _meta = { ...ENVELOPE, [CAPABILITIES]: { extensions: { [TASKS_EXTENSION_ID]: {} } } }

/** A server whose tool `start` uses its conversation, and leaves a task for the test to end. */
const makeTasks = (ttlMs: number | null = 60_000) => {
  const store = new InMemoryTaskStore()
  onTestFinished(() => store.close())
  const connections: Array<Connection> = []
  const seen: Array<AuthInfo | undefined> = []
  const server = (connection: Connection): McpServer => {
    const tasks = new TasksExtension(store, { defaultTtlMs: ttlMs, defaultPollIntervalMs: 0 })
    const made = new McpServer({ name: "s", version: "1" }, { extensions: [tasks] })
    made.registerTool("start", {}, (context) => {
      connections.push(connection)
      return connection.withConversation(() => tasks.create(context))
    })
    made.registerTool("agent", {}, ({ http }) => {
      seen.push(http?.authInfo)
      return { content: [] }
    })
    return made
  }
  return { store, server, connections, seen }
}

const request = async (
  wire: Wire,
  method: string,
  params: { name?: string; taskId?: string; inputResponses?: object }
) => {
  const headers = {
    "mcp-protocol-version": "2026-07-28",
    "mcp-method": method,
    "mcp-name": (params.name ?? params.taskId)!
  }
  return read(
    await wire.raw({ headers, body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params: { ...params, _meta } }) })
  )
}

const startTask = async (wire: Wire): Promise<string> =>
  (await request(wire, "tools/call", { name: "start" })).result.taskId
const as = (wire: Wire, user: string): Wire => wire.with({ "x-user": user })

describe("a task of the SDK's extension", () => {
  it.each([
    ["no authInfo", undefined],
    ["one OAuth client", { token: "t", clientId: "app", scopes: [] }],
    ["a gateway's token", { token: "t", clientId: "app", scopes: [], extra: { sub: "gateway" } }]
  ])("answers to its principal alone, on any replica, with %s", async (_, authInfo) => {
    const { server } = makeTasks()
    const replica = async (): Promise<Wire> => {
      const { host } = await serve({ server, principal: byHeader, drainTimeout: 0 })
      return new Wire((sent) => host.fetch(sent, { authInfo }))
    }
    const [a, b] = [await replica(), await replica()]
    const taskId = await startTask(as(a, "alice"))
    for (const wire of [a, b]) {
      for (const method of ["tasks/get", "tasks/update", "tasks/cancel"]) {
        const { error } = await request(as(wire, "bob"), method, { taskId, inputResponses: {} })
        expect(error?.message).toContain("Task not found")
      }
      expect((await request(as(wire, "alice"), "tasks/get", { taskId })).result.status).toBe("working")
    }
  })

  it.each([false, true])("has its owner and conversation in revision 2025-11-25 (stateless: %s)", async (stateless) => {
    const { server } = makeTasks()
    const { host, wire, app } = await serve({ server, principal: byHeader, drainTimeout: 0, stateless })
    const open = async (user: string) => (stateless ? as(wire, user) : as(wire, user).open())
    const [alice, bob] = [await open("alice"), await open("bob")]
    const declared = { _meta: { [CAPABILITIES]: _meta[CAPABILITIES] } }
    const { taskId } = (await alice.request("tools/call", { name: "start", ...declared })).result
    const statusFor = async (user: Wire) => (await user.request("tasks/get", { taskId, ...declared })).result?.status
    expect([await statusFor(alice), await statusFor(bob)]).toEqual(["working", undefined])
    await host.drain()
    expect([app.created.length, app.deleted]).toEqual([1, []])
  })

  it("adds nothing to a server that the factory gives again and again", async () => {
    const server = makeTasks().server({} as Connection)
    const { wire } = await serve({ server: () => server, stateless: true })
    await wire.ask("")
    const use = vi.spyOn(server.server, "use")
    for (const era of ["legacy", "modern"] as const) {
      await eventually(async () => expect((await wire.in(era).ask("")).result?.content).toEqual([]))
    }
    expect(use).not.toHaveBeenCalled()
  })

  it("belongs to the principal of a transport", async () => {
    const { host, wire } = await serve({ server: makeTasks().server, principal: byHeader, drainTimeout: 0 })
    const [ours, theirs] = InMemoryTransport.createLinkedPair()
    const answered = gate<any>()
    theirs.onmessage = answered.open
    await host.connect(ours, { principal: "alice" })
    await theirs.send({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "start", _meta } })
    const { taskId } = (await answered.opened).result
    const statusFor = async (user: string) => (await request(as(wire, user), "tasks/get", { taskId })).result?.status
    expect([await statusFor("alice"), await statusFor("bob")]).toEqual(["working", undefined])
  })

  it("changes nothing for a call that does not declare the extension", async () => {
    const { server, seen } = makeTasks()
    await as((await serve({ server, principal: byHeader })).wire, "alice")
      .in("modern")
      .ask("")
    expect(seen).toEqual([undefined])
  })

  it.each(["completes", "fails", "is cancelled", "is dropped"])(
    "keeps its conversation until it %s, unasked",
    async (end) => {
      const { server, store, connections } = makeTasks()
      const { host, wire, app } = await serve({ server })
      const taskId = await startTask(wire)
      await host.drain()
      expect([await connections[0]!.withConversation(({ id }) => id), app.deleted]).toEqual([app.created[0], []])
      if (end === "completes") await store.handle(taskId).complete({ content: [] })
      if (end === "fails") await store.handle(taskId).fail({ code: -32603, message: "no" })
      if (end === "is cancelled") await request(wire, "tasks/cancel", { taskId })
      if (end === "is dropped") store.close()
      await eventually(async () => expect([app.deleted, (await host.stats()).open]).toEqual([app.created, 0]))
    }
  )

  for (const [limit, ttlMs] of [
    ["its time to live", 20_000],
    ["idleTimeToLive, if it has none", null]
  ] as const) {
    effectIt.effect(`keeps it through a failure of the task store, for ${limit}`, () =>
      Effect.gen(function* () {
        const [{ server, store }, app] = [makeTasks(ttlMs), makeApp()]
        const host = yield* Host.make({
          server,
          conversations: app.conversations,
          idleTimeToLive: ttlMs ? 5000 : 20_000
        })
        yield* Effect.promise(() => startTask(new Wire(host.fetch)))
        store.get = () => Promise.reject(new Error("down"))
        yield* pass(19)
        expect([app.created.length, app.deleted]).toEqual([1, []])
        yield* pass(2)
        expect(app.deleted).toEqual(app.created)
      })
    )
  }

  it("counts against its principal's limit, and can be cancelled at that limit", async () => {
    const alice = as(
      (await serve({ server: makeTasks().server, principal: byHeader, maxSessionsPerPrincipal: 1 })).wire,
      "alice"
    )
    const taskId = await startTask(alice)
    expect((await alice.in("modern").ask("")).status).toBe(503)
    expect((await request(alice, "tasks/cancel", { taskId })).result).toBeDefined()
    await eventually(async () => expect((await alice.in("modern").ask("")).status).toBe(200))
  })

  it("loses its conversation at shutdown", async () => {
    const { host, wire, app } = await serve({ server: makeTasks().server, drainTimeout: 50 })
    await startTask(wire)
    await host.shutdown()
    expect([app.created.length, app.deleted]).toEqual([1, app.created])
  })
})

describeStores("a task of the SDK's extension", (store) => {
  it("keeps its conversation from other replicas' reapers", async () => {
    const [tasks, app] = [makeTasks(), makeApp()]
    const reaper = { holdTimeToLive: 2000, sweepInterval: 50 }
    const options: Partial<SessionHost.Options> = {
      server: tasks.server,
      store: store.url,
      namespace: randomUUID(),
      reaper
    }
    const [a] = [await serve(options, app), await serve(options, app)]
    const taskId = await startTask(a.wire)
    await sleep(1.5 * reaper.holdTimeToLive)
    expect([app.created.length, app.deleted]).toEqual([1, []])
    await tasks.store.handle(taskId).complete({ content: [] })
    await eventually(() => expect(app.deleted).toEqual(app.created))
  })
})
