/** A process that uses a store when its parent says so, reports, closes the store, and must then exit by itself. */
import { once } from "node:events"
import { Effect, Option } from "effect"
import { SessionStore } from "mcp-sessions"
import { layerOf } from "./backstage.ts"

const { store: target, timeout, job, space } = JSON.parse(process.argv[2]!)

const meet = Effect.promise(() => {
  process.send!("waiting")
  return once(process, "message")
})

const race = Effect.fnUntraced(function* (store: SessionStore.Service) {
  const created: Array<string> = []
  const claimed: Array<string> = []
  yield* meet
  for (let index = 0; index < 100; index++) {
    const version = yield* store.create({ space, id: `${index}`, value: "", timeToLive: 0 })
    if (Option.isSome(version)) created.push(`${index}`)
  }
  const counter = { space, id: "counter", timeToLive: Infinity }
  yield* store.create({ ...counter, value: "0" })
  const increment = Effect.flatMap(Effect.map(store.read(counter), Option.getOrThrow), ({ version, value }) =>
    store.write({ ...counter, version, value: `${Number(value) + 1}` })
  )
  yield* meet
  for (let count = 0; count < 40; count++) yield* Effect.repeat(increment, { until: Option.isSome, times: 1000 })
  yield* meet
  for (let count = 0; count < 50; count++) {
    for (const { id } of yield* store.claim({ space, limit: 2, timeToLive: Infinity })) claimed.push(id)
  }
  return { created, claimed }
})

const outage = Effect.fnUntraced(function* (store: SessionStore.Service) {
  const create = store.create({ space, id: "a", value: "", timeToLive: 0 })
  yield* Effect.retry(create, { times: 20 })
  yield* meet
  return [(yield* Effect.flip(create)).reason, (yield* Effect.flip(create)).reason]
})

const report = await SessionStore.use<unknown, unknown, never>(job === "race" ? race : outage).pipe(
  Effect.provide(layerOf(target, timeout)),
  Effect.runPromise
)
console.log(JSON.stringify(report))
process.disconnect!()
