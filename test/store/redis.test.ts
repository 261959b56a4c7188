import { assert, describe } from "@effect/vitest"
import { Effect } from "effect"
import { beforeAll, vi } from "vitest"
import { freePort, startRedis } from "../support/storeServers.ts"
import { describeStores, skips, type TestStore } from "../support/stores.ts"
import { layerOf, runRedis } from "./support/backstage.ts"
import { contract, ids, inSpace, testsOn } from "./support/contract.ts"

describeStores(
  "a server",
  (server) => {
    const test = testsOn(() => layerOf(server))
    const keysOf = (space: string, url = server.url) =>
      Effect.promise(async () => (await runRedis({ ...server, url }, ["KEYS", `*${space}*`]))[0])

    test("keeps no key for a space that is empty again", function* ({ store, space, create }) {
      const key = yield* create("a")
      assert.lengthOf(yield* keysOf(space), 3)
      yield* store.remove(key)
      assert.deepStrictEqual(yield* keysOf(space), [])
    })

    test("forgets the index entries of a record that was deleted by hand", function* ({ space, create, claim }) {
      yield* create("a", 0)
      yield* Effect.promise(() => runRedis(server, ["HDEL", `mcp-sessions:{v1:${space}}:records`, "a"]))
      assert.deepStrictEqual([yield* claim(), yield* keysOf(space)], [[], []])
    })

    test("that is full refuses new records, and still lets the expired be reaped", function* (helpers) {
      const { store, space, create, claim, list } = helpers
      const limit = (bytes: string) => Effect.promise(() => runRedis(server, ["CONFIG", "SET", "maxmemory", bytes]))
      yield* create("a", 0)
      yield* Effect.acquireRelease(limit("1"), () => limit("0"))
      assert.include((yield* Effect.flip(create("b"))).message, "OOM")
      for (const record of yield* claim()) yield* store.remove({ space, ...record })
      assert.deepStrictEqual(yield* list(), [])
    })

    for (const [lacks, rules] of [
      ["TIME", "~* +@read +@write +@scripting"],
      ["EVAL", "~* +@all -eval"],
      ["the keys", "~app:* +@all"]
    ] as const) {
      const url = () => server.url.replace(/\/\/.*@/, "//app:app-s3cret@")
      testsOn(() => layerOf({ ...server, url: url() }))(
        `names ACL rules that serve a user without ${lacks}`,
        function* (helpers) {
          const { store, space, create, read, claim, list } = helpers
          const allow = (rules: string) =>
            Effect.promise(() => runRedis(server, `ACL SETUSER app reset on >app-s3cret ${rules}`.split(" ")))
          yield* allow(rules)
          const { message } = yield* Effect.flip(create("a"))
          yield* allow(/needs the ACL rules (.*?) \(/.exec(message)![1]!)
          const key = yield* create("a", 0)
          yield* store.extend({ ...key, timeToLive: 0 })
          yield* store.write({ ...key, value: "new", timeToLive: 0 })
          assert.deepStrictEqual([(yield* read("a"))?.value, yield* list()], ["new", ["a"]])
          for (const record of yield* claim()) yield* store.remove({ space, ...record })
          assert.deepStrictEqual(yield* list(), [])
        }
      )
    }

    testsOn(() => layerOf({ ...server, url: `${server.url}/3` }))("uses the database in the URL", function* (helpers) {
      yield* helpers.create("a")
      assert.lengthOf(yield* keysOf(helpers.space), 0)
      assert.lengthOf(yield* keysOf(helpers.space, `${server.url}/3`), 3)
    })
  },
  ["redis"]
)

describe.skipIf(skips("redis"))("a Redis cluster", () => {
  const nodes: Array<TestStore> = []
  const formed = () =>
    vi.waitFor(
      async () => {
        for (const node of nodes) {
          assert.match((await runRedis(node, ["CLUSTER", "INFO"]))[0], /cluster_state:ok.*cluster_slots_ok:16384/s)
        }
      },
      { timeout: 60_000, interval: 100 }
    )

  beforeAll(async () => {
    for (const slots of ["0 5000", "5001 11000", "11001 16383"]) {
      const bus = `${await freePort()}`
      const node = await startRedis(
        `--cluster-enabled yes --cluster-require-full-coverage no --cluster-port ${bus}`.split(" ")
      )
      await runRedis(node, ["CLUSTER", "ADDSLOTSRANGE", ...slots.split(" ")])
      for (const other of nodes) await runRedis(other, ["CLUSTER", "MEET", "127.0.0.1", new URL(node.url).port, bus])
      nodes.push(node)
    }
    await formed()
    return () => Promise.all(nodes.map((node) => node.dispose()))
  })

  const layer = () => layerOf(nodes[0]!)
  contract(layer, true)

  testsOn(layer)("spreads spaces over its nodes, and serves the rest while one is down", function* ({ store }) {
    const spaces = Array.from({ length: 12 }, (_, index) => inSpace(store, `spread ${index}`))
    yield* Effect.forEach(spaces, ({ create }) => create("a", 0), { concurrency: "unbounded" })
    const held = yield* Effect.promise(() => Promise.all(nodes.map((node) => runRedis(node, ["KEYS", "*spread*:ids"]))))
    for (const [keys] of held) assert.isNotEmpty(keys)

    // The node that goes is the one in the URL.
    yield* Effect.promise(nodes[0]!.stop)
    const served = yield* Effect.filter(spaces, ({ read }) => Effect.isSuccess(read("a")))
    assert.lengthOf(served, spaces.length - held[0]![0].length)

    yield* Effect.promise(() => nodes[0]!.start().then(formed))
    for (const { claim } of spaces) assert.deepStrictEqual(ids(yield* claim()), ["a"])
  })
})
