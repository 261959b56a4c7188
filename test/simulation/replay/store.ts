/** One durable store, which each host reaches over a link that can fail. */
import { Effect, Fiber, Option } from "effect"
import { type SessionStore, StoreError } from "mcp-sessions"
import { spaceOf as hostSpaceOf } from "../../../src/server/internal/records/format.ts"
import { LOG, replaySpaceOf } from "../../../src/server/internal/replay/format.ts"
import { isPartKey } from "../../../src/server/internal/tasks/record.ts"
import { REAPER } from "./scenario.ts"
import type { World } from "./world.ts"

export const NAMESPACE = "simulation"

const space = replaySpaceOf(NAMESPACE)
const TASKS = hostSpaceOf(NAMESPACE, "tasks")

const unreachable = Effect.fail(new StoreError({ reason: "unavailable", message: "The store is out of reach." }))

export class Store {
  downUntil = 0
  private readonly world: World
  private readonly records: SessionStore.Service
  private epoch = 0

  constructor(world: World, records: SessionStore.Service) {
    this.world = world
    this.records = records
  }

  /** How many records there are of calls and tasks. */
  get kept(): Effect.Effect<number> {
    return Effect.map(
      Effect.forEach([space, TASKS], (each) => this.list(each)),
      (lists) => lists.flat().length
    )
  }

  /** A store that has stamps changes its epoch, a lossless one loses its log's record too, and a lossy one shows nothing. */
  get loseData(): Effect.Effect<void> {
    return Effect.gen({ self: this }, function* () {
      const { records, world } = this
      const log = world.scenario.store === "lossless" ? Option.toArray(yield* records.read({ space, id: LOG })) : []
      this.epoch++
      for (const { id, version } of [...log, ...(yield* this.list(space))])
        yield* records.remove({ space, id, version })
    }).pipe(Effect.orDie)
  }

  linkOf(host: { readonly isGone: boolean; spareTaskRecords: number }): SessionStore.Service {
    const { records, world } = this
    const { store: kind } = world.scenario
    const carry =
      <I, A>(operation: (input: I) => Effect.Effect<A, StoreError>) =>
      (input: I) =>
        Effect.suspend(() => (host.isGone ? unreachable : this.carry(operation(input))))
    const createStamped: SessionStore.Service["createStamped"] = (input) =>
      Effect.map(records.createStamped!(input), (stamp) => ({ ...stamp, epoch: String(this.epoch) }))
    const create: SessionStore.Service["create"] = (input) =>
      Effect.suspend(() => {
        const deadline = world.timeline.now + REAPER.holdTimeToLive
        const count = Effect.sync(() => {
          if (input.space !== TASKS || isPartKey(input.id) || world.timeline.now >= deadline) return
          host.spareTaskRecords++
          world.taskRecords++
        })
        return Effect.tap(carry(records.create)(input), count)
      })
    return {
      durable: true,
      ...(kind !== "lossy" && { lossless: true }),
      ...(kind === "stamped" && { createStamped: carry(createStamped) }),
      read: carry(records.read),
      create,
      write: carry(records.write),
      remove: carry(records.remove),
      extend: carry(records.extend),
      claim: carry(records.claim),
      list: carry(records.list)
    }
  }

  private list(space: string): Effect.Effect<ReadonlyArray<SessionStore.Record>> {
    const all = Effect.orDie(this.records.list({ space, prefix: "", limit: 1000 }))
    return Effect.map(all, (records) => records.filter(({ id }) => id !== LOG))
  }

  private carry<A>(operation: Effect.Effect<A, StoreError>): Effect.Effect<A, StoreError> {
    const { world } = this
    if (world.timeline.now < this.downUntil) return unreachable
    const fault = world.fault(world.scenario.storeRate, world.scenario.storeFaults)
    if (!fault) return operation
    const delay = world.dice.pick([50, 700, 1800, 4000])
    world.seen.add(`store ${fault}`)
    if (fault === "fails") return unreachable
    if (fault === "answer lost") return Effect.andThen(operation, unreachable)
    if (fault === "answers late") return Effect.tap(operation, Effect.sleep(delay))
    // An operation that has left cannot be called back.
    world.inFlight++
    const fiber = world.timeline.fork(Effect.delay(operation, delay))
    fiber.addObserver(() => world.inFlight--)
    return Fiber.join(fiber)
  }
}
