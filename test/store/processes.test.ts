import { fork } from "node:child_process"
import { on, once } from "node:events"
import { text } from "node:stream/consumers"
import { Effect, Option } from "effect"
import { SessionStore } from "mcp-sessions"
import { assert, it, onTestFinished } from "vitest"
import { bundled } from "../support/bundled.ts"
import { describeStores, type TestStore } from "../support/stores.ts"
import { layerOf } from "./support/backstage.ts"

const REPLICA = await bundled(new URL("support/replica.ts", import.meta.url))

const startReplica = ({ kind, url }: TestStore, job: "race" | "outage", timeout: number) => {
  const input = JSON.stringify({ store: { kind, url }, job, space: job, timeout })
  const child = fork(REPLICA, [input], { execArgv: [], stdio: ["ignore", "pipe", "inherit", "ipc"] })
  onTestFinished(() => void child.kill("SIGKILL"))
  const messages = on(child, "message", { close: ["exit"] })
  const ended = Promise.all([text(child.stdout!), once(child, "exit")])
  return {
    waiting: async () => assert.isFalse((await messages.next()).done, "the replica is still running"),
    go: () => child.send("go"),
    report: async () => {
      const [output, [code]] = await ended
      assert.strictEqual(code, 0)
      return JSON.parse(output)
    }
  }
}

describeStores("processes that share a store", (store) => {
  it("start together on an empty one, lose no update, and create and claim each record once", async () => {
    const replicas = Array.from({ length: 3 }, () => startReplica(store, "race", 60_000))
    for (const _ of ["create", "increment", "claim"]) {
      for (const replica of replicas) await replica.waiting()
      for (const replica of replicas) replica.go()
    }
    const reports = await Promise.all(replicas.map((replica) => replica.report()))
    const all = Array.from({ length: 100 }, (_, index) => `${index}`)
    for (const won of ["created", "claimed"]) {
      assert.sameMembers(
        reports.flatMap((report) => report[won]),
        all
      )
    }
    const counter = await SessionStore.use((shared) => shared.read({ space: "race", id: "counter" })).pipe(
      Effect.provide(layerOf(store)),
      Effect.runPromise
    )
    assert.strictEqual(Option.getOrThrow(counter).value, "120")
  })

  it("exit by themselves though the store hangs", async () => {
    const replica = startReplica(store, "outage", 300)
    await replica.waiting()
    await store.hang()
    replica.go()
    assert.deepStrictEqual(await replica.report(), ["timeout", "timeout"])
  })
})
