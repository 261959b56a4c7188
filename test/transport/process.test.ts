/** What the process around a pool does to it: signals, a limit on open files, and time in which it does not run. */
import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { Endpoint, SessionPool } from "mcp-sessions"
import { reply, type Seen, sdkServer } from "../support/httpServer.ts"
import { never, textOf, times, until } from "../support/pool.ts"
import { isRunning } from "../support/processes.ts"
import { type Program, runProgram, startProgram } from "./fixtures/run.ts"

describe.skipIf(process.platform === "win32")("a signal", () => {
  const pidsOf = ({ child, nextLine }: Program, line = ""): Effect.Effect<Array<number>> => {
    child.stdin!.write(`${line}\n`)
    return Effect.map(nextLine, (text) => JSON.parse(text))
  }

  it.live.each(["SIGINT", "SIGHUP"] as const)("%s ends a program that has no handler, and its children", (signal) =>
    Effect.gen(function* () {
      const program = yield* startProgram("withChild.ts", [])
      const pids = yield* pidsOf(program)
      assert.lengthOf(pids.filter(isRunning), 2)
      program.child.kill(signal)
      assert.deepStrictEqual(yield* program.exit, [null, signal])
      yield* until(() => !pids.some(isRunning))
    })
  )

  it.live("that the program handles or only emits leaves its children, until a handler raises it again", () =>
    Effect.gen(function* () {
      const program = yield* startProgram("withChild.ts", ["handlers"])
      const pids = yield* pidsOf(program)
      program.child.kill("SIGINT")
      assert.strictEqual(yield* program.nextLine, "handled")
      assert.deepStrictEqual(yield* pidsOf(program, "emit"), pids)
      program.child.kill("SIGTERM")
      assert.deepStrictEqual(yield* program.exit, [null, "SIGTERM"])
      yield* until(() => !pids.some(isRunning))
    })
  )

  it.live("has no listener of ours once the last child is gone", () =>
    Effect.gen(function* () {
      const before = process.listenerCount("SIGHUP")
      const endpoint = Endpoint.stdio(process.execPath, ["test/support/programs/stdioServer.mjs"])
      const pool = yield* SessionPool.make({ endpoint })
      yield* pool.session().callTool("pids")
      assert.strictEqual(process.listenerCount("SIGHUP"), before + 1)
      yield* pool.closeAll()
      assert.strictEqual(process.listenerCount("SIGHUP"), before)
    })
  )
})

describe.runIf(process.platform === "linux")("with more sessions than the process may have open files", () => {
  it.live("every call succeeds, no session is lost, files can be opened, and one warning names the limit", () =>
    Effect.gen(function* () {
      const server = yield* sdkServer({ json: true })
      const { answers, logs } = yield* runProgram("manySessions.ts", [server.url, "150", "128"])
      assert.deepStrictEqual(answers, ["1", "2"])
      assert.strictEqual(server.count("initialize"), 150)
      assert.lengthOf(logs, 1)
      assert.include(logs[0], "limit of 128 open files")

      // A stream that gave way comes back when its session is used, and not before.
      const ids = server.seen.filter(({ method }) => method === "GET").map(({ sessionId }) => sessionId)
      assert.strictEqual(Math.max(...ids.map((id) => ids.filter((other) => other === id).length)), 2)
    })
  )

  it.live.each([true, false])("a host serves every client, can open files, and warns once (listen: %s)", (listen) =>
    Effect.gen(function* () {
      const { child, nextLine } = yield* startProgram("listeningHost.ts", ["128"])
      const endpoint = Endpoint.http(yield* nextLine, { listen })
      // Each client has a pool of its own, and so leaves an idle socket of its own.
      const client = Effect.gen(function* () {
        const session = (yield* SessionPool.make({ endpoint, retry: never })).session()
        return textOf(yield* session.callTool("files", { request: "open" }))
      })
      const answers = yield* Effect.replicateEffect(client, 150, { concurrency: 3 })
      assert.deepStrictEqual(new Set(answers), new Set(["opened"]))
      child.stdin!.write("\n")
      const logs = JSON.parse(yield* nextLine)
      assert.lengthOf(logs, 1)
      assert.include(logs[0], "limit of 128 open files")
    })
  )
})

describe("a process that is frozen past requestTimeout", () => {
  it.live("reads the replies that came meanwhile, and times out only the call that got none", () =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      const held: Array<Seen> = []
      server.intercept = (seen) => seen.method === "tools/call" && held.push(seen) > 0
      const pool = yield* SessionPool.make({
        endpoint: Endpoint.http(server.url),
        requestTimeout: 1000,
        openTimeout: 60_000
      })
      const call = Effect.match(pool.session().callTool("any"), { onSuccess: textOf, onFailure: (e) => e.reason })
      const calls = yield* Effect.forkChild(times(21, () => call))
      yield* until(() => held.length === 21)

      // After this phase of the event loop come the timers, and only then the sockets.
      setImmediate(() => {
        for (const { res, body } of held.slice(1)) {
          reply(res, 200, { jsonrpc: "2.0", id: body.id, result: { content: [{ type: "text", text: "read" }] } })
        }
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1300)
      })
      assert.deepStrictEqual((yield* Fiber.join(calls)).sort(), [...Array(20).fill("read"), "timeout"])
    })
  )
})
