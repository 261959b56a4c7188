import { readFileSync } from "node:fs"
import { assert } from "@effect/vitest"
import { Option } from "effect"
import { beforeAll } from "vitest"
import { describeStores } from "../support/stores.ts"
import { layerOf, runRedis, runSql } from "./support/backstage.ts"
import { ids, inSpace, testsOn } from "./support/contract.ts"

const fixture = (name: string): string => readFileSync(new URL(`fixtures/format-1/${name}`, import.meta.url), "utf8")

describeStores("data in format 1", (server) => {
  beforeAll(async () => {
    if (server.kind !== "redis") return runSql(server, fixture(`${server.kind}.sql`))
    const lines = fixture("redis.jsonl").trim().split("\n")
    await runRedis(server, ...lines.map((line) => JSON.parse(line)))
  })

  testsOn(() => layerOf(server))("can be listed, read, claimed and written", function* ({ store }) {
    const { space, read, claim } = inSpace(store, "fixture")
    const records = yield* store.list({ space, prefix: "", limit: 10 })
    assert.deepStrictEqual(
      records.map(({ version: _, ...record }) => record),
      [
        { id: "claimed", value: "being deleted", expired: false, claimed: true },
        { id: "expired", value: "an orphan", expired: true, claimed: false },
        { id: "live", value: '{"in":"use"}', expired: false, claimed: false }
      ]
    )
    assert.deepInclude(yield* inSpace(store, "odd {space}").read("é\0!~"), { value: "é\0!~\ud83d" })
    assert.deepStrictEqual(ids(yield* claim()), ["expired"])
    assert.isTrue(Option.isSome(yield* store.write({ space, ...records[2]!, value: "new", timeToLive: 0 })))
    assert.deepInclude(yield* read("live"), { value: "new", expired: true })
  })
})
