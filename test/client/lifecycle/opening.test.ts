import { execFileSync } from "node:child_process"
import { once } from "node:events"
import { mkdtempSync, readFileSync, rmSync } from "node:fs"
import type { ServerResponse } from "node:http"
import { createServer } from "node:https"
import type { AddressInfo } from "node:net"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { assert, describe, it } from "@effect/vitest"
import { Effect, Exit, Fiber, Scope } from "effect"
import { TestClock } from "effect/testing"
import { Endpoint, SessionPool } from "mcp-sessions"
import { listen } from "../../support/httpServer.ts"
import { advance, never, times, until, withFake } from "../../support/pool.ts"

/** Runs `effect` while the test clock follows the real one. */
const ticking = <A, E>(effect: Effect.Effect<A, E>) =>
  Effect.raceFirst(effect, Effect.forever(Effect.andThen(TestClock.withLive(Effect.sleep(20)), TestClock.adjust(20))))

const giveUp = Effect.fnUntraced(function* (pool: SessionPool.Service, identity = {}) {
  const call = yield* Effect.forkChild(Effect.flip(pool.session(identity).ping({ timeout: "1 second" })))
  yield* advance("1 second")
  assert.include(yield* Fiber.join(call), { _tag: "Unavailable", reason: "timeout" })
})

describe("an open whose callers have given up", () => {
  it.effect("goes on, and serves the next caller", () =>
    Effect.gen(function* () {
      const { pool, fake, count } = yield* withFake()
      yield* fake.failNext({ type: "delay", method: "initialize", duration: 2500 })
      yield* giveUp(pool)
      yield* giveUp(pool)
      yield* advance("1 second")
      assert.include(yield* pool.stats, { open: 1, idle: 1, busy: 0, waiting: 0 })
      yield* pool.session().ping()
      assert.strictEqual(yield* count("initialize"), 1)
    })
  )

  it.effect("leaves a session that expires like any idle one", () =>
    Effect.gen(function* () {
      const { pool, fake, states } = yield* withFake({ idleTimeToLive: "1 minute" })
      yield* fake.failNext({ type: "delay", method: "initialize", duration: "2 seconds" })
      yield* giveUp(pool)
      yield* advance("1 second")
      yield* advance("1 minute")
      assert.deepStrictEqual(yield* states, ["deleted"])
    })
  )

  it.effect("gives way to a newcomer who needs its place", () =>
    Effect.gen(function* () {
      const { pool, fake } = yield* withFake({ capacity: 1 })
      yield* fake.failNext({ type: "hang", method: "initialize" })
      yield* giveUp(pool)
      const newcomer = yield* Effect.forkChild(pool.session({ principal: "bob" }).ping())
      yield* advance("1 second")
      yield* Fiber.join(newcomer)
    })
  )

  it.effect("does not delay shutdown", () =>
    Effect.gen(function* () {
      const { another, fake } = yield* withFake()
      const scope = yield* Scope.make()
      yield* fake.failNext({ type: "hang", method: "initialize" })
      yield* giveUp(yield* Scope.provide(another(), scope))
      yield* Scope.close(scope, Exit.void)
    })
  )
})

describe("openTimeout", () => {
  it.effect("limits the steps of a handshake together", () =>
    Effect.gen(function* () {
      const { pool, fake } = yield* withFake({ openTimeout: "5 seconds", retry: never })
      for (const method of ["initialize", "notifications/initialized"])
        yield* fake.failNext({ type: "delay", method, duration: "3 seconds" })
      const call = yield* Effect.forkChild(Effect.flip(pool.session().ping()))
      yield* advance("3 seconds")
      yield* advance("2 seconds")
      const error = yield* Fiber.join(call)
      assert.include(error, { _tag: "Unavailable", reason: "open" })
      assert.include(error.message, "5000 ms (openTimeout)")
    })
  )

  it.effect("may be longer than requestTimeout, and leaves onOpen out", () =>
    Effect.gen(function* () {
      const onOpen = () => Effect.sleep("10 seconds")
      const { pool, fake } = yield* withFake({ openTimeout: 5000, requestTimeout: 1000, retry: never, onOpen })
      yield* fake.failNext({ type: "delay", method: "initialize", duration: "4 seconds" })
      const call = yield* Effect.forkChild(pool.session().ping())
      yield* advance("4 seconds")
      yield* advance("10 seconds")
      yield* Fiber.join(call)
    })
  )
})

describe("a child that needs 70 seconds to start", () => {
  it.effect("is started once, at the defaults", () =>
    Effect.gen(function* () {
      const starting: Array<ServerResponse> = []
      const gate = yield* listen((_, response) => void starting.push(response))
      const script = `fetch("${gate.url}").then(() => import("./test/support/programs/stdioServer.mjs"))`
      const pool = yield* SessionPool.make({ endpoint: Endpoint.stdio(process.execPath, ["-e", script]) })
      const impatient = yield* Effect.forkChild(Effect.flip(pool.session().ping({ timeout: "1 second" })))
      yield* until(() => starting.length > 0)
      yield* advance("70 seconds")
      yield* Fiber.join(impatient)
      assert.deepStrictEqual(
        (yield* pool.sessions).map(({ state }) => state),
        ["opening"]
      )
      starting[0]!.end()
      yield* pool.session().callTool("cancelled")
      assert.lengthOf(starting, 1)
      yield* ticking(pool.closeAll())
    })
  )
})

describe("a child that always exits at once", () => {
  /** It exits unless it has a `LICENCE`. */
  const unlicensed = Effect.fnUntraced(function* (options: Partial<SessionPool.Options>) {
    const folder = mkdtempSync(join(tmpdir(), "starts-"))
    yield* Effect.addFinalizer(() => Effect.sync(() => rmSync(folder, { recursive: true })))
    const log = join(folder, "log")
    const script = `printf x >> "$0"; [ -n "$LICENCE" ] && exec "$1" test/support/programs/stdioServer.mjs; echo no licence >&2; exit 3`
    const pool = yield* SessionPool.make({
      endpoint: Endpoint.stdio("sh", ["-c", script, log, process.execPath]),
      ...options
    })
    const call = (principal: string, conversation = "") =>
      pool.session({ principal, conversation: `about ${conversation}` }).callTool("cancelled")
    return { pool, call, starts: () => readFileSync(log, "utf8").length }
  })

  it.effect("fails each call with the cause, and is started again at most two seconds later", () =>
    Effect.gen(function* () {
      const { call, starts } = yield* unlicensed({})
      const first = yield* ticking(Effect.flip(call("alice")))
      assert.strictEqual(starts(), 2)
      for (const error of [first, ...(yield* times(20, (n) => Effect.flip(call(`user ${n}`))))])
        assert.include(error.message, "exited with code 3 (stderr: no licence)")
      assert.strictEqual(starts(), 2)
      for (let round = 1; round <= 8; round++) {
        yield* advance("2 seconds")
        yield* times(20, (n) => Effect.flip(call(`user ${n}`)))
        assert.strictEqual(starts(), 2 + round)
      }
    })
  )

  it.effect("for one principal's env pauses that principal alone, until it is mended", () =>
    Effect.gen(function* () {
      const licences: Record<string, string> = { alice: "", bob: "valid" }
      const { pool, call, starts } = yield* unlicensed({ env: ({ principal }) => ({ LICENCE: licences[principal!] }) })
      yield* ticking(Effect.flip(call("alice")))
      yield* call("bob")
      yield* times(10, (n) => Effect.flip(call("alice", `${n}`)))
      assert.strictEqual(starts(), 3)
      licences.alice = "valid"
      yield* advance("2 seconds")
      yield* call("alice")
      yield* ticking(pool.closeAll())
    })
  )
})

describe("a certificate that is not trusted", () => {
  it.effect("fails each call with the cause, after one try for all", () =>
    Effect.gen(function* () {
      const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout -"
      const pem = execFileSync("openssl", request.split(" "), { stdio: "pipe" })
      let tries = 0
      const server = createServer({ key: pem, cert: pem }).on("connection", () => tries++)
      yield* Effect.addFinalizer(() => Effect.sync(() => server.close()))
      yield* Effect.promise(() => once(server.listen(0, "127.0.0.1"), "listening"))
      const { port } = server.address() as AddressInfo
      const pool = yield* SessionPool.make({ endpoint: Endpoint.http(`https://127.0.0.1:${port}/mcp`) })
      for (let n = 0; n < 10; n++) {
        const error = yield* Effect.flip(pool.session({ principal: `user ${n}` }).ping())
        assert.include(error.message, "certificate is not trusted")
      }
      assert.strictEqual(tries, 1)
      yield* advance("2 seconds")
      yield* Effect.flip(pool.session().ping())
      assert.strictEqual(tries, 2)
    })
  )
})

describe("a token endpoint that is down", () => {
  it.effect("fails each call with the cause, and is asked with a backoff for each principal", () =>
    Effect.gen(function* () {
      const asked: Array<unknown> = []
      let isDown = true
      const onUnauthorized = ({ identity: { principal } }) => {
        asked.push(principal)
        return isDown && principal === "alice" ? Effect.fail("no tokens") : Effect.succeed({ authorization: "good" })
      }
      const { pool } = yield* withFake(
        { onUnauthorized },
        { authorize: ({ headers }) => headers.authorization === "good" }
      )
      const alice = pool.session({ principal: "alice" })
      for (let call = 0; call < 200; call++) {
        assert.include(yield* Effect.flip(alice.ping()), { _tag: "HookError", cause: "no tokens" })
        yield* TestClock.adjust(50)
      }
      // At 0 and 50 ms, then after pauses of 100, 200, 400, 800, 1600, 2000, 2000 and 2000 ms.
      assert.lengthOf(asked, 10)
      yield* pool.session({ principal: "bob" }).ping()
      isDown = false
      yield* advance("2 seconds")
      yield* alice.ping()
    })
  )
})
