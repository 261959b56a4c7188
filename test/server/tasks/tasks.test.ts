import { assert, describe, it } from "@effect/vitest"
import { InMemoryTransport } from "@modelcontextprotocol/server"
import { Effect, Fiber } from "effect"
import { TestClock } from "effect/testing"
import { AgentServer, SessionHost } from "mcp-sessions/server"
import { expect } from "vitest"
import { eventually, gate, settle } from "../support/app.ts"
import { DOWN, pass } from "../support/cluster.ts"
import { Wire } from "../support/wire.ts"
import { clientOf, ERAS, taskCluster } from "./support.ts"

const textOf = (result: any): string => result.content[0].text
const UNKNOWN = "Task not found"

describe.each(ERAS)("a task in the %s form", (era) => {
  it.effect("is reported and collected on another replica, with its progress, and runs once", () =>
    Effect.gen(function* () {
      const { a, b, runs, release } = yield* taskCluster()
      const id = yield* (yield* clientOf(a, era)).start("wait")
      const other = yield* clientOf(b, era)
      yield* pass(30)
      expect((yield* other.get(id)).result).toMatchObject({ taskId: id, status: "working", statusMessage: "half" })
      yield* Effect.andThen(release, settle)
      assert.strictEqual(yield* other.status(id), "completed")
      assert.deepStrictEqual([textOf(yield* other.outcome(id)), textOf(yield* other.outcome(id))], ["wait", "wait"])
      assert.deepStrictEqual(runs, ["wait"])
    })
  )

  it.effect("is to another principal exactly as one that never was, and the store sees no id", () =>
    Effect.gen(function* () {
      const { a, stopped, taskRecords } = yield* taskCluster()
      const [alice, bob] = [yield* clientOf(a, era), yield* clientOf(a, era, "bob")]
      const taskId = yield* alice.start("wait")
      for (const method of ["tasks/get", "tasks/cancel", era === "legacy" ? "tasks/result" : "tasks/update"]) {
        const ask = (taskId: string) =>
          Effect.map(bob.send(method, { taskId, inputResponses: {} }), ({ status, error }) => ({ status, error }))
        assert.deepStrictEqual(yield* ask(taskId), { status: 200, error: { code: -32602, message: UNKNOWN } })
        assert.deepStrictEqual(yield* ask(taskId), yield* ask(crypto.randomUUID()))
      }
      assert.deepStrictEqual([yield* alice.status(taskId), stopped], ["working", []])
      assert.notMatch(JSON.stringify(yield* taskRecords), new RegExp(`${taskId}|alice`))
    })
  )

  it.effect("is stopped within holdTimeToLive when another replica cancels it, and stays cancelled", () =>
    Effect.gen(function* () {
      const { a, b, stopped } = yield* taskCluster()
      const taskId = yield* (yield* clientOf(a, era)).start("wait")
      const other = yield* clientOf(b, era)
      assert.isUndefined((yield* other.send("tasks/cancel", { taskId })).error)
      yield* pass(6)
      assert.deepStrictEqual([stopped, yield* other.status(taskId)], [["wait"], "cancelled"])
    })
  )

  it.effect("has failed within holdTimeToLive of its replica's loss, for good, and is not run again", () =>
    Effect.gen(function* () {
      const { a, b, runs, stopped, release } = yield* taskCluster()
      const id = yield* (yield* clientOf(a, era)).start("wait")
      const other = yield* clientOf(b, era)
      a.link.state = "down"
      yield* pass(13)
      assert.deepStrictEqual([stopped, yield* other.status(id)], [["wait"], "working"])
      yield* pass(2)
      assert.strictEqual(yield* other.status(id), "failed")
      a.link.state = "up"
      yield* Effect.andThen(release, pass(20))
      assert.deepStrictEqual((yield* other.outcome(id)).data, { _tag: "OutcomeUnknown", reason: "died" })
      assert.deepStrictEqual(runs, ["wait"])
    })
  )

  it.effect("is stopped if its own record cannot be renewed, and a reader sees that without a sweep", () =>
    Effect.gen(function* () {
      const { a, b, stopped } = yield* taskCluster({ reaper: { sweepInterval: "1 hour" } })
      const id = yield* (yield* clientOf(a, era)).start("wait")
      a.link.intercept = (_, { space }, operation) => (space.includes("/tasks/") ? DOWN : operation)
      yield* pass(13)
      assert.deepStrictEqual(stopped, ["wait"])
      yield* pass(2)
      assert.strictEqual(yield* (yield* clientOf(b, era)).status(id), "failed")
    })
  )

  it.effect("does not start its tool if the store took so long that others may think it dead", () =>
    Effect.gen(function* () {
      const { a, runs } = yield* taskCluster({ storeTimeout: "1 minute" })
      const client = yield* clientOf(a, era)
      a.link.intercept = (name, { space }, operation) =>
        name === "create" && space.includes("/tasks/") ? Effect.tap(operation, Effect.sleep(13_000)) : operation
      const call = yield* Effect.tap(Effect.forkChild(client.call("a")), pass(14))
      assert.deepStrictEqual([(yield* Fiber.join(call)).status, runs], [503, []])
    })
  )

  it.effect("keeps its result when it is cancelled too late", () =>
    Effect.gen(function* () {
      const client = yield* clientOf((yield* taskCluster()).a, era)
      const taskId = yield* Effect.tap(client.start("a"), settle)
      const { error } = yield* client.send("tasks/cancel", { taskId })
      assert.strictEqual(error?.code, era === "legacy" ? -32602 : undefined)
      assert.deepStrictEqual([yield* client.status(taskId), textOf(yield* client.outcome(taskId))], ["completed", "a"])
    })
  )

  it.effect("has failed at once when its replica shuts down", () =>
    Effect.gen(function* () {
      const { a, b, stopped } = yield* taskCluster({ drainTimeout: 1000 })
      const id = yield* (yield* clientOf(a, era)).start("wait")
      const stopping = yield* Effect.forkChild(a.stop)
      yield* Effect.andThen(pass(4), Fiber.join(stopping))
      const outcome = yield* (yield* clientOf(b, era)).outcome(id)
      assert.deepStrictEqual([stopped, outcome.data], [["wait"], { _tag: "OutcomeUnknown", reason: "shutdown" }])
    })
  )

  it.effect("does not start its tool unless the store has taken its record", () =>
    Effect.gen(function* () {
      const { a, runs, taskRecords } = yield* taskCluster()
      const client = yield* clientOf(a, era)
      // The write arrives, and its answer is lost.
      a.link.intercept = (name, { space }, operation) =>
        name === "create" && space.includes("/tasks/") ? Effect.andThen(operation, DOWN) : operation
      assert.deepStrictEqual([(yield* client.call("a")).status, runs], [503, []])
      yield* pass(140)
      assert.deepStrictEqual(yield* taskRecords, [])
    })
  )

  it.effect("keeps its result through a short outage of the store, during which it is not said to be unknown", () =>
    Effect.gen(function* () {
      const { a, release } = yield* taskCluster()
      const client = yield* clientOf(a, era)
      const id = yield* client.start("wait")
      a.link.state = "down"
      yield* Effect.andThen(release, pass(5))
      assert.strictEqual((yield* client.get(id)).status, 503)
      a.link.state = "up"
      yield* pass(2)
      assert.strictEqual(textOf(yield* client.outcome(id)), "wait")
    })
  )

  it.effect("expires: it is stopped, unknown, and reaped with its parts and its conversation, by any replica", () =>
    Effect.gen(function* () {
      const { a, b, app, stopped, taskRecords } = yield* taskCluster({ idleTimeToLive: 5000 })
      const client = yield* clientOf(a, era)
      const [large, running] = [yield* client.start("large 800000"), yield* client.start("wait")]
      yield* pass(119)
      const other = yield* clientOf(b, era)
      assert.isTrue(textOf(yield* other.outcome(large)) === "é".repeat(800_000))
      assert.deepStrictEqual([(yield* taskRecords).length, stopped], [5, []])
      assert.isBelow(app.deleted.length, app.created.length)
      yield* pass(1)
      assert.deepStrictEqual([yield* other.status(large), yield* other.status(running)], [UNKNOWN, UNKNOWN])
      assert.deepStrictEqual(stopped, ["wait"])
      yield* pass(25)
      assert.deepStrictEqual(yield* taskRecords, [])
      assert.sameMembers(app.deleted, app.created)
    })
  )

  it.effect("gives a tool's error as its form wants it", () =>
    Effect.gen(function* () {
      const client = yield* clientOf((yield* taskCluster()).a, era)
      const id = yield* Effect.tap(client.start("fail"), settle)
      assert.strictEqual(yield* client.status(id), era === "legacy" ? "failed" : "completed")
      expect(yield* client.outcome(id)).toMatchObject({ isError: true, content: [{ text: "It went wrong." }] })
    })
  )

  it.effect("counts towards maxSessionsPerPrincipal while it runs, and can be cancelled at that limit", () =>
    Effect.gen(function* () {
      const { a, runs } = yield* taskCluster({ maxSessionsPerPrincipal: 2 }, { multiTurn: true })
      const [alice, bob] = [yield* clientOf(a, era), yield* clientOf(a, era, "bob")]
      const taskId = yield* Effect.tap(alice.start("wait 1"), alice.start("wait 2"))
      assert.strictEqual((yield* alice.call("wait 3")).status, 503)
      yield* bob.start("wait 4")
      yield* Effect.andThen(alice.send("tasks/cancel", { taskId }), settle)
      yield* Effect.andThen(alice.start("wait 5"), settle)
      assert.deepStrictEqual(runs, ["wait 1", "wait 2", "wait 4", "wait 5"])
    })
  )
})

describe("a task", () => {
  it.effect("outlives its session's DELETE with its conversation, and so does one that waits for its turn", () =>
    Effect.gen(function* () {
      const { a, b, app, runs, release } = yield* taskCluster()
      const client = yield* clientOf(a, "legacy")
      const ids = [yield* client.start("wait"), yield* client.start("next")]
      yield* Effect.promise(() => client.wire.via(b.wire).close())
      yield* pass(60)
      assert.deepStrictEqual([runs, app.deleted], [["wait"], []])
      yield* Effect.andThen(release, pass(30))
      const other = yield* clientOf(b, "modern")
      assert.deepStrictEqual((yield* Effect.forEach(ids, other.outcome)).map(textOf), ["wait", "next"])
      assert.deepStrictEqual([app.created.length, app.deleted], [1, app.created])
    })
  )

  it.effect("takes the answer to its question from another replica, once", () =>
    Effect.gen(function* () {
      const { a, b, taskRecords } = yield* taskCluster()
      const taskId = yield* Effect.tap((yield* clientOf(a, "modern")).start("ask"), settle)
      const other = yield* clientOf(b, "modern")
      const { status, inputRequests } = (yield* other.get(taskId)).result
      const [key] = Object.keys(inputRequests)
      assert.deepStrictEqual([status, inputRequests[key!].params.message], ["input_required", "Who?"])
      for (const name of ["Ann", "Eve"]) {
        yield* other.send("tasks/update", {
          taskId,
          inputResponses: { [key!]: { action: "accept", content: { name } } }
        })
      }
      assert.strictEqual(yield* other.status(taskId), "working")
      yield* pass(1)
      assert.deepStrictEqual([textOf(yield* other.outcome(taskId)), (yield* taskRecords).length], ["Ann", 1])
    })
  )

  it.effect("has failed within holdTimeToLive of its replica's loss, though its question is answered meanwhile", () =>
    Effect.gen(function* () {
      const { a, b } = yield* taskCluster()
      const taskId = yield* Effect.tap((yield* clientOf(a, "modern")).start("ask"), settle)
      const other = yield* clientOf(b, "modern")
      const [key] = Object.keys((yield* other.get(taskId)).result.inputRequests)
      a.link.state = "down"
      yield* pass(10)
      yield* other.send("tasks/update", { taskId, inputResponses: { [key!]: { action: "decline" } } })
      yield* pass(5)
      assert.strictEqual(yield* other.status(taskId), "failed")
      a.link.state = "up"
      yield* pass(2)
    })
  )

  it.effect("is not started for a client that cannot follow one", () =>
    Effect.gen(function* () {
      const { a, taskRecords } = yield* taskCluster()
      const wire = a.wire.with({ "x-user": "alice" })
      for (const client of [wire.in("modern"), yield* Effect.promise(() => wire.open())]) {
        assert.strictEqual((yield* Effect.promise(() => client.ask("plain"))).text, "plain")
      }
      assert.deepStrictEqual(yield* taskRecords, [])
    })
  )

  it.effect("is refused unrun for a tool that is not among task.tools", () =>
    Effect.gen(function* () {
      const { a, runs } = yield* taskCluster({}, { task: { timeToLive: 1000, tools: [] } })
      const { error } = yield* (yield* clientOf(a, "legacy")).call("a")
      assert.deepStrictEqual([error.code, runs], [-32601, []])
    })
  )

  it.effect("has failed from the start if its arguments are refused, in the legacy form", () =>
    Effect.gen(function* () {
      const { a, runs } = yield* taskCluster()
      const client = yield* clientOf(a, "legacy")
      const outcome = yield* Effect.flatMap(client.start(7), client.outcome)
      assert.deepStrictEqual([outcome.isError, runs], [true, []])
      assert.match(textOf(outcome), /Invalid arguments/)
    })
  )

  it.effect("leaves places for the requests that poll it", () =>
    Effect.gen(function* () {
      const client = yield* clientOf((yield* taskCluster({ capacity: 4 })).a, "modern")
      const id = yield* Effect.tap(client.start("wait"), client.start("wait"))
      assert.deepStrictEqual([(yield* client.call("wait")).status, yield* client.status(id)], [503, "working"])
    })
  )

  it.effect("is not said to have failed when the store goes away under a tasks/result whose stream has begun", () =>
    Effect.gen(function* () {
      const { a, b } = yield* taskCluster()
      const taskId = yield* (yield* clientOf(a, "legacy")).start("wait")
      const waiting = yield* Effect.forkChild((yield* clientOf(b, "legacy")).outcome(taskId))
      yield* pass(25)
      b.link.intercept = (_, { space }, operation) => (space.includes("/tasks/") ? DOWN : operation)
      yield* pass(2)
      assert.deepStrictEqual((yield* Fiber.join(waiting)).data, { _tag: "OutcomeUnknown", reason: "store" })
    })
  )

  it.effect("is served on a transport too", () =>
    Effect.gen(function* () {
      const [client, server] = InMemoryTransport.createLinkedPair()
      const replies: Array<any> = []
      client.onmessage = (message) => void replies.push(message)
      yield* (yield* taskCluster()).a.host.connect(server)
      const send = (method: string, params: any) =>
        Effect.promise(async () => {
          const id = replies.length
          await client.send({ jsonrpc: "2.0", id, method, params })
          await eventually(() => assert.lengthOf(replies, id + 1))
          return replies[id].result
        })
      const { task } = yield* send("tools/call", { name: "agent", arguments: { request: "hi" }, task: {} })
      assert.strictEqual(textOf(yield* send("tasks/result", { taskId: task.taskId })), "hi")
    })
  )
})

describe("what one principal can keep", () => {
  const onMemory = Effect.gen(function* () {
    const { server } = yield* taskCluster()
    const host = yield* SessionHost.make({ server, principal: ({ request }) => request.headers.get("x-user") })
    const replica = { wire: new Wire(host.fetch) }
    return [yield* clientOf(replica, "legacy"), yield* clientOf(replica, "legacy", "bob")] as const
  })

  it.effect("is 1000 tasks, of which only a collected or expired one makes way", () =>
    Effect.gen(function* () {
      const [alice, bob] = yield* onMemory
      const ids = yield* Effect.replicateEffect(alice.start("a"), 1000)
      yield* alice.outcome(ids[5]!)
      yield* alice.start("a")
      assert.deepStrictEqual([yield* alice.status(ids[0]!), yield* alice.status(ids[5]!)], ["completed", UNKNOWN])
      assert.deepStrictEqual([(yield* alice.call("a")).status, (yield* bob.call("a")).status], [503, 200])
      yield* TestClock.adjust("2 minutes")
      assert.strictEqual((yield* alice.call("a")).status, 200)
    })
  )

  it.effect("has no result of a task that was cancelled, though its tool went on to give one", () =>
    Effect.gen(function* () {
      const finished = gate()
      const run = () => finished.opened.then(() => "x".repeat(1_000_000))
      const { a, taskRecords } = yield* taskCluster({}, { run } as never)
      const client = yield* clientOf(a, "modern")
      const taskId = yield* client.start("a")
      yield* client.send("tasks/cancel", { taskId })
      finished.open()
      yield* pass(1)
      assert.deepStrictEqual([(yield* taskRecords).length, yield* client.status(taskId)], [1, "cancelled"])
    })
  )

  it.effect("is 64 MiB of results, of at most 16 MiB each, and a result that is not kept says that its tool ran", () =>
    Effect.gen(function* () {
      const [alice] = yield* onMemory
      const run = (request: string) => Effect.tap(alice.start(request), settle)
      assert.match((yield* alice.outcome(yield* run("large 8400000"))).message, /tool ran.*is over/)
      const ids = yield* Effect.replicateEffect(run("large 8000000"), 5)
      assert.deepStrictEqual(yield* Effect.forEach(ids, alice.status), [...Array(4).fill("completed"), "failed"])
      assert.match((yield* alice.outcome(ids[4]!)).message, /tool ran.*no room/)
    })
  )
})

describe("the option task", () => {
  it.effect.each<[unknown, string]>([
    [true, "task"],
    [{}, "task.timeToLive"],
    [{ timeToLive: 0 }, "task.timeToLive"],
    [{ timeToLive: Infinity }, "task.timeToLive"],
    [{ timeToLive: 1, tools: ["other"] }, "task.tools"],
    [{ timeToLive: 1, ttl: 1 }, "task.ttl"]
  ])("refuses %j", ([task, option]) =>
    Effect.map(
      Effect.flip(SessionHost.make({ server: AgentServer.make({ name: "a", run: () => "", task: task as never }) })),
      (error) => assert.deepStrictEqual([error._tag, error.option], ["InvalidConfig", option])
    )
  )
})
