/**
 * What draining a backlog adds to the heap, over what the backlog took while it waited. The heap is read after a full
 * collection, when the first deletes have begun and at every twentieth of the way. Exits with 1 above 5 MB.
 *
 *     node --expose-gc --import tsx test/bench/reaper.ts [--quick]
 */
import assert from "node:assert"
import { randomUUID } from "node:crypto"
import { Effect, Latch } from "effect"
import { Reaper } from "mcp-sessions"

const BACKLOG = process.argv.includes("--quick") ? 5000 : 100_000
const SAMPLES = 20
const MOST_ADDED = 5e6

const collect = globalThis.gc ?? assert.fail("Run it with --expose-gc.")

const heap = (): number => {
  collect()
  return process.memoryUsage().heapUsed
}

const megabytes = (bytes: number): string => `${(bytes / 1e6).toFixed(2)} MB`

/** Gives way to the event loop, as a call to a real service would. */
const tick = Effect.callback<void>((resume) => void setImmediate(() => resume(Effect.void)))

const measure = Effect.gen(function* () {
  const released = yield* Latch.make(false)
  const samples: Array<number> = []
  const deletes = { begun: 0, running: 0, most: 0 }
  const remove = Effect.fnUntraced(function* () {
    deletes.most = Math.max(deletes.most, ++deletes.running)
    yield* released.await
    yield* tick
    if (deletes.begun++ % (BACKLOG / SAMPLES) === 0) samples.push(heap())
    deletes.running--
  })
  const reaper = yield* Reaper.make({ delete: remove })

  const empty = heap()
  for (let orphan = 0; orphan < BACKLOG; orphan++) yield* reaper.add({ id: randomUUID() })
  const waiting = heap()
  assert.strictEqual((yield* reaper.stats).backlog, BACKLOG)
  yield* released.open
  yield* reaper.drain
  const drained = heap()
  assert.deepStrictEqual(yield* reaper.stats, { backlog: 0, deleted: BACKLOG, failures: 0 })

  const added = Math.max(...samples) - waiting
  console.log(`Reaper, a backlog of ${BACKLOG}`)
  console.log(
    `  while it waits     ${megabytes(waiting - empty)}, ${Math.round((waiting - empty) / BACKLOG)} bytes each`
  )
  console.log(`  added by draining  ${megabytes(added)} at the peak (limit: ${megabytes(MOST_ADDED)})`)
  console.log(`  left afterwards    ${megabytes(drained - empty)}`)
  console.log(`  deletes at a time  ${deletes.most}`)
  if (added > MOST_ADDED) process.exitCode = 1
})

await Effect.runPromise(Effect.scoped(measure))
