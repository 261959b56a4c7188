import { fork } from "node:child_process"
import { once } from "node:events"
import { assert, it } from "@effect/vitest"
import { Effect } from "effect"
import { bundled } from "../../support/bundled.ts"
import { sdkServer } from "../../support/httpServer.ts"
import { times, until } from "../../support/pool.ts"
import { describeStores } from "../../support/stores.ts"

const poolProcess = (url: string, store: string) =>
  Effect.acquireRelease(
    Effect.promise(async () => {
      const program = await bundled(new URL("../../support/programs/poolProcess.ts", import.meta.url))
      const child = fork(program, [url, store], { execArgv: [] })
      await once(child, "message")
      const waiting: Array<(value: any) => void> = []
      child.on("message", ({ id, value }: any) => waiting[id](value))
      return {
        call: (name: string, args?: object) =>
          Effect.promise<any>(
            () => new Promise((resolve) => child.send({ id: waiting.push(resolve) - 1, name, args }))
          ),
        kill: Effect.promise(async () => child.kill("SIGKILL") && once(child, "exit"))
      }
    }),
    ({ kill }) => kill
  )

describeStores("pools in processes of their own", (store) => {
  it.live("go on in one server session after SIGKILL, heal a stale one, and store no header", () =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      server.intercept = ({ method, res }) => void (method === "initialize" && res.setHeader("set-cookie", "lb=7"))
      const [first, second, third] = yield* times(3, () => poolProcess(server.url, store.url))
      assert.strictEqual(yield* first.call("count"), "1")
      const before = yield* first.call("info")
      yield* first.kill

      assert.strictEqual(yield* second.call("count"), "2")
      assert.deepStrictEqual(yield* second.call("info"), before)
      assert.strictEqual(server.seen.findLast(({ method }) => method === "tools/call")!.req.headers.cookie, "lb=7")
      assert.strictEqual(server.count("initialize"), 1)
      yield* second.kill

      server.sessions.clear()
      assert.strictEqual(yield* third.call("count"), "1")
      yield* third.kill
      assert.strictEqual(yield* (yield* poolProcess(server.url, store.url)).call("count"), "2")
      assert.strictEqual(server.count("initialize"), 2)

      const dump = yield* Effect.promise(store.dump)
      assert.include(dump, [...server.sessions.keys()][0])
      assert.notMatch(dump, /top-secret|alice@example/)
    })
  )

  it.live("share one session without crossing results, through a restart and an outage of the store", () =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      const pools = yield* times(2, () => poolProcess(server.url, store.url))
      const load = Effect.map(
        times(100, (n) => pools[n % 2].call("echo", { text: `${n}` })),
        (results) =>
          assert.deepStrictEqual(
            results,
            Array.from({ length: 100 }, (_, n) => `${n}`)
          )
      )
      const oneSession = Effect.gen(function* () {
        yield* until(() => server.sessions.size === 1)
        assert.deepStrictEqual(
          yield* times(2, (n) => pools[n].call("whoami")),
          Array(2).fill([...server.sessions.keys()][0])
        )
      })
      yield* Effect.andThen(load, oneSession)
      server.sessions.clear()
      yield* Effect.andThen(load, oneSession)

      const handshakes = server.count("initialize")
      yield* Effect.all([load, Effect.promise(store.stop)], { concurrency: 2 })
      yield* load
      yield* Effect.all([load, Effect.promise(store.start)], { concurrency: 2 })
      const [sessionId] = server.sessions.keys()
      assert.strictEqual(yield* (yield* poolProcess(server.url, store.url)).call("whoami"), sessionId)
      assert.deepStrictEqual([server.count("initialize"), server.runs], [handshakes, 500])
    })
  )
})
