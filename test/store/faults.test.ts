import { inspect } from "node:util"
import { assert, it } from "@effect/vitest"
import { Context, Effect, Layer, Logger } from "effect"
import { TestClock } from "effect/testing"
import { SessionStore, type StoreError } from "mcp-sessions"
import { onTestFinished, vi } from "vitest"
import { PASSWORD } from "../support/storeServers.ts"
import { describeStores, type TestStore } from "../support/stores.ts"
import { layerOf, runRedis, runSql } from "./support/backstage.ts"
import { HOUR, ids, inSpace } from "./support/contract.ts"

const open = (server: Pick<TestStore, "kind" | "url">, timeout?: number, space?: string) =>
  Effect.map(Layer.build(layerOf(server, timeout)), (context) => inSpace(Context.get(context, SessionStore), space))

/** For a store with a short timeout, which a healthy server on a busy machine can miss. */
const eventually = <A>(effect: Effect.Effect<A, StoreError>) =>
  Effect.retry(effect, { while: ({ reason }) => reason === "timeout", times: 50 })

describeStores("a store that is down when its layer is built", (server) => {
  it.live("fails, and creates what it needs once it is up", () =>
    Effect.gen(function* () {
      yield* Effect.promise(server.stop)
      const { store, space, read } = yield* open(server, 400)
      const create = store.create({ space, id: "a", value: "kept", timeToLive: HOUR })
      assert.strictEqual((yield* Effect.flip(create))._tag, "StoreError")
      yield* Effect.promise(server.start)
      yield* eventually(create)
      assert.deepInclude(yield* eventually(read("a")), { value: "kept" })
    })
  )
})

describeStores("a store in trouble", (server) => {
  for (const fault of ["stop", "hang"] as const) {
    it.live(`fails every operation during a ${fault}, never as absent, and loses nothing`, () =>
      Effect.gen(function* () {
        const patient = yield* open(server)
        const key = yield* patient.create("a")
        const { store, space, read, list, claim } = yield* open(server, 400, key.space)
        yield* eventually(read("a"))
        yield* Effect.promise(server[fault])

        const wrong = { ...key, version: "other", value: "", timeToLive: HOUR }
        const writes = [store.create(wrong), store.write(wrong), store.extend(wrong), store.remove(wrong), claim()]
        const operations: Array<Effect.Effect<unknown, StoreError>> =
          server.kind === "sqlite" ? writes : [...writes, read("a"), list()]
        const errors = yield* Effect.forEach(operations, Effect.flip, { concurrency: "unbounded" })
        for (const error of errors) {
          assert.oneOf(error.reason, fault === "hang" ? ["timeout"] : ["unavailable", "timeout"])
          assert.notInclude(inspect(error, { depth: null, showHidden: true }), PASSWORD)
        }

        yield* Effect.promise(server.start)
        assert.deepInclude(yield* eventually(read("a")), { value: "value of a", version: key.version })
        yield* eventually(store.create({ space, id: "b", value: "", timeToLive: HOUR }))
        assert.deepStrictEqual(yield* patient.list(), ["a", "b"])
      })
    )
  }

  it.live("does not carry out later what it refused during an outage", () =>
    Effect.gen(function* () {
      const { create, list } = yield* open(server, 400)
      yield* eventually(list())
      yield* Effect.promise(server.stop)
      yield* Effect.forEach(Array(200), (_, index) => Effect.flip(create(`${index}`)), { concurrency: "unbounded" })
      yield* Effect.promise(server.start)
      yield* Effect.sleep(200)
      assert.deepStrictEqual(yield* eventually(list()), [])
    })
  )

  it.live("fails no operation after a restart that happened while it was idle", () =>
    Effect.gen(function* () {
      const { create, list } = yield* open(server)
      yield* Effect.forEach(["a", "b", "c"], (id) => create(id), { concurrency: "unbounded" })
      yield* Effect.promise(() => server.stop().then(server.start))
      assert.deepStrictEqual(yield* list(), ["a", "b", "c"])
    })
  )

  it.live("fails, rather than interrupts, a caller who comes after it was closed", () =>
    Effect.gen(function* () {
      const { read } = yield* Effect.scoped(open(server))
      assert.deepInclude(yield* Effect.flip(read("a")), { _tag: "StoreError", reason: "unavailable" })
    })
  )

  it.effect("judges deadlines by its own clock, however wrong the process's is", () =>
    Effect.gen(function* () {
      yield* TestClock.setTime(Date.now())
      const { create, read, claim } = yield* open(server)
      yield* create("a", HOUR)
      onTestFinished(() => void vi.useRealTimers())
      vi.setSystemTime(Date.now() + 2 * HOUR)
      yield* TestClock.adjust(2 * HOUR)
      yield* create("b", 0)
      assert.deepInclude(yield* read("a"), { expired: false })
      assert.deepStrictEqual(ids(yield* claim()), ["b"])
    })
  )

  it.live("reports a damaged record, leaves it there, and serves the others", () => {
    const logs: Array<string> = []
    return Effect.gen(function* () {
      const { space, create, read, list, claim } = yield* open(server)
      for (const id of ["a", "b", "c"]) yield* create(id, id === "a" ? -HOUR : 0)
      const setValue = (to: string) => `UPDATE mcp_sessions_v1 SET value = ${to} WHERE space = '${space}' AND id = 'a'`
      const damage =
        server.kind === "sqlite"
          ? setValue("CAST(x'ff80' AS TEXT)")
          : `ALTER TABLE mcp_sessions_v1 ALTER value DROP NOT NULL; ${setValue("NULL")}`
      yield* Effect.promise<unknown>(() =>
        server.kind === "redis"
          ? runRedis(server, ["HSET", `mcp-sessions:{v1:${space}}:records`, "a", "rubbish"])
          : runSql(server, damage)
      )
      assert.deepInclude(yield* Effect.flip(read("a")), { _tag: "StoreError", reason: "corrupt" })
      assert.deepStrictEqual(yield* list("", 1), ["b"])
      assert.sameMembers(ids([...(yield* claim(1)), ...(yield* claim(2))]), ["b", "c"])
      assert.lengthOf(logs, 2)
      for (const log of logs) assert.match(log, /skipped 1 damaged record/)
      assert.deepInclude(yield* Effect.flip(read("a")), { reason: "corrupt" })
    }).pipe(Effect.provide(Logger.layer([Logger.make(({ message }) => logs.push(String(message)))])))
  })
})

describeStores(
  "a server that refuses the password",
  (server) => {
    it.live("is reported with its reason, and without the password", () =>
      Effect.gen(function* () {
        const { read } = yield* open({ kind: server.kind, url: server.url.replace(PASSWORD, "mist%40ken") })
        const error = yield* Effect.flip(read("a"))
        assert.match(error.message, /password/)
        assert.notMatch(inspect(error, { depth: null, showHidden: true }), /mist(%40|@)ken/)
      })
    )
  },
  ["postgres", "redis"]
)
