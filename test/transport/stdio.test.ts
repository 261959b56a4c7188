import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { assert, describe, it } from "@effect/vitest"
import { Deferred, Effect, Fiber, Redacted, Schedule } from "effect"
import { TestClock } from "effect/testing"
import { Endpoint, SessionPool } from "mcp-sessions"
import { never, textOf, until } from "../support/pool.ts"
import { isRunning } from "../support/processes.ts"

const script = "test/support/programs/stdioServer.mjs"
const poolOf = (flags: Array<string>, options = {}, env = {}) =>
  SessionPool.make({ endpoint: Endpoint.stdio(process.execPath, [script, ...flags], { env }), ...options })
const pidsOf = (session) =>
  Effect.map(session.callTool("pids"), (result: any): Array<number> => JSON.parse(textOf(result)))

describe("a stdio server", () => {
  it.live("may print a banner on stdout and flood stderr", () =>
    Effect.gen(function* () {
      assert.strictEqual(textOf(yield* (yield* poolOf(["banner"])).session().callTool("noisy")), "done")
    })
  )

  it.live("may log a request as JSON on stdout, and answer with a byte order mark and CRLF", () =>
    Effect.gen(function* () {
      const pool = yield* poolOf([])
      assert.strictEqual(textOf(yield* pool.session().callTool("logged")), "done")
    })
  )

  it.live("that crashes at its start is reported by its error, not its stack, also when the call times out", () =>
    Effect.gen(function* () {
      const endpoint = Endpoint.stdio(process.execPath, ["no-such-script.js"])
      const failed = yield* Deferred.make<void>()
      // The call's time starts to matter only after the first crash, however slow that is.
      const retry = Schedule.tap(Schedule.spaced("1 hour"), () => Deferred.succeed(failed, undefined))
      const pool = yield* SessionPool.make({ endpoint, retry })
      const call = yield* Effect.forkChild(Effect.flip(pool.session().ping({ timeout: "1 minute" })))
      yield* Deferred.await(failed)
      yield* TestClock.adjust("1 minute")
      const error: any = yield* Fiber.join(call)
      assert.deepStrictEqual([error.reason, error.exit.code], ["timeout", 1])
      assert.include(error.message, "no-such-script.js")
    }).pipe(Effect.scoped, Effect.provide(TestClock.layer()))
  )

  it.live.each([["stubborn"], ["polite"]])("is ended with its whole process group when it is %s", ([manner]) =>
    Effect.gen(function* () {
      const pool = yield* poolOf([manner, "grandchild"])
      const pids = yield* pidsOf(pool.session())
      assert.deepStrictEqual(pids.map(isRunning), [true, true])
      yield* pool.close()
      assert.isFalse(isRunning(pids[0]))
      yield* until(() => !isRunning(pids[1]))
    })
  )

  it.live("that dies in a call is reported with its code and masked stderr, and then replaced", () =>
    Effect.gen(function* () {
      const pool = yield* poolOf(["grandchild"], {
        env: () => ({ API_KEY: Redacted.make("sk-secret-1") }),
        drainTimeout: 0
      })
      const [pid, grandchild] = yield* pidsOf(pool.session())
      const error: any = yield* Effect.flip(pool.session().callTool("die"))
      assert.include(error, { _tag: "OutcomeUnknown", reason: "exit" })
      assert.deepStrictEqual(error.exit, { code: 7, signal: null, stderr: "fatal: *** was revoked" })
      assert.notInclude(error.message, "sk-secret-1")
      yield* until(() => !isRunning(grandchild))
      assert.notStrictEqual((yield* pidsOf(pool.session()))[0], pid)
    })
  )

  it.live("that quotes its environment in an error has it masked", () =>
    Effect.gen(function* () {
      const pool = yield* poolOf([], { env: () => ({ API_KEY: "sk-secret-1" }) }, { APP_KEY: "sk-secret-2" })
      assert.include((yield* Effect.flip(pool.session().callTool("refuse"))).message, "bad keys *** and ***")
    })
  )

  it.live.each(["replace", "fail"] as const)("that dies while idle is noticed (onLost: %s)", (onLost) =>
    Effect.gen(function* () {
      const pool = yield* poolOf([], { onLost })
      const [pid] = yield* pidsOf(pool.session())
      process.kill(pid, "SIGKILL")
      yield* until(async () => (await Effect.runPromise(pool.stats)).totals.lost === 1)
      if (onLost === "fail")
        assert.include(yield* Effect.flip(pidsOf(pool.session())), { _tag: "SessionTerminated", reason: "exit" })
      assert.notStrictEqual((yield* pidsOf(pool.session()))[0], pid)
    })
  )

  it.live("that dies as it starts is Unavailable, with its stderr", () =>
    Effect.gen(function* () {
      const error = yield* Effect.flip(
        (yield* poolOf(["crash"], { retry: never }, { API_KEY: "sk-secret-2" })).session().ping()
      )
      assert.strictEqual(error._tag, "Unavailable")
      assert.include(error.message, "exited with code 3 (stderr: no licence for ***)")
    })
  )

  it.live("that does not exist is named, and not tried again", () =>
    Effect.gen(function* () {
      let spawns = 0
      const pool = yield* SessionPool.make({
        endpoint: Endpoint.stdio("no-such-mcp-server"),
        env: () => ({ N: `${++spawns}` })
      })
      const error = yield* Effect.flip(pool.session().ping())
      assert.include(error, { _tag: "Unavailable", reason: "spawn" })
      assert.include(error.message, '"no-such-mcp-server" (not found)')
      assert.strictEqual(spawns, 1)
    })
  )

  it.live("gets each identity's environment, none of ours, and its arguments as text", () =>
    Effect.gen(function* () {
      const pool = yield* poolOf(["$(echo hi); 'x'"], { env: ({ principal }) => ({ WHO: principal }) })
      const env = (principal: string, name: string) =>
        Effect.map(pool.session({ principal }).callTool("env", { name }), textOf)
      assert.deepStrictEqual(
        [yield* env("a", "WHO"), yield* env("b", "WHO"), yield* env("a", "VITEST")],
        ["a", "b", "undefined"]
      )
      assert.strictEqual(textOf(yield* pool.session({ principal: "a" }).callTool("argv")), "$(echo hi); 'x'")
    })
  )

  it.live("is told of an interrupted call", () =>
    Effect.gen(function* () {
      const session = (yield* poolOf([])).session()
      const started = yield* Deferred.make<void>()
      const call = yield* Effect.forkChild(
        session.callTool("hang", {}, { onProgress: () => Deferred.succeed(started, undefined) })
      )
      yield* Deferred.await(started)
      yield* Fiber.interrupt(call)
      assert.strictEqual(textOf(yield* session.callTool("cancelled")), "1")
    })
  )

  it.live("that never answers outlives the call that opens it, but not the pool", () =>
    Effect.gen(function* () {
      const folder = mkdtempSync(join(tmpdir(), "mcp-sessions-"))
      yield* Effect.addFinalizer(() => Effect.sync(() => rmSync(folder, { recursive: true })))
      const file = join(folder, "pid")
      const isAlive = () => isRunning(Number(readFileSync(file, "utf8")))
      yield* Effect.scoped(
        Effect.gen(function* () {
          const call = yield* Effect.forkChild((yield* poolOf(["mute"], {}, { PID_FILE: file })).session().ping())
          yield* until(() => existsSync(file) && readFileSync(file, "utf8") !== "")
          yield* Fiber.interrupt(call)
          assert.isTrue(isAlive())
        })
      )
      yield* until(() => !isAlive())
    })
  )

  it.live("keeps its session after an oversized reply", () =>
    Effect.gen(function* () {
      const session = (yield* poolOf([], { maxMessageSize: 100_000 })).session()
      const before = yield* pidsOf(session)
      assert.include(yield* Effect.flip(session.callTool("big", { size: 250_000 })), {
        _tag: "InvalidResult",
        reason: "too-large"
      })
      assert.deepStrictEqual(yield* pidsOf(session), before)
    })
  )
})
