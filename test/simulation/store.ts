/** One durable store, which each process reaches over a link that can fail. */
import { Effect, Fiber } from "effect"
import { SessionStore, StoreError } from "mcp-sessions"
import { spaceOf } from "../../src/server/internal/records/format.ts"
import { isGone, type Process, type Span } from "./history.ts"
import type { StoreFault } from "./scenario.ts"
import { untilAwake } from "./stall.ts"
import type { World } from "./world.ts"

export const NAMESPACE = "simulation"

const unreachable = Effect.fail(new StoreError({ reason: "unavailable", message: "The store is out of reach." }))

export class Store {
  readonly records = Effect.runSync(Effect.cached(Effect.orDie(SessionStore.makeMemory())))
  /** Operations that are still on their way, though their caller may have given up. */
  inFlight = 0
  /** Is called once, when the store has granted a host a hold and confirmed its record, before the host hears of it. */
  onNextConfirmation: ((host: Process) => void) | undefined
  private links = 0
  private readonly world: World
  private readonly outages: Array<{ until: number; fault: StoreFault; only: Process | undefined }> = []

  constructor(world: World) {
    this.world = world
  }

  /** Every operation meets `fault` for a while: everybody's, or only one process's. */
  breakFor(millis: number, fault: StoreFault, only?: Process): void {
    const { timeline, history } = this.world
    const outage = { from: timeline.now, until: timeline.now + millis, fault, only }
    if (fault !== "fails" && fault !== "hangs") return void this.outages.push(outage)
    // One that lets nothing through goes before the others.
    this.outages.unshift(outage)
    history.absences.push(outage)
  }

  linkOf(process: Process): Effect.Effect<SessionStore.Service> {
    return Effect.map(this.records, (records) => {
      const { timeline, history } = this.world
      const awake = untilAwake(this.world, process)
      const carry =
        <I, A>(name: string, operation: (input: I) => Effect.Effect<A, StoreError>) =>
        (input: I) =>
          awake.pipe(
            Effect.flatMap(() => Effect.exit(this.carry(process, name, operation(input)))),
            Effect.flatMap((answer) => Effect.andThen(awake, answer))
          )
      const claim: SessionStore.Service["claim"] = (input) => {
        const time = timeline.now
        return Effect.map(records.claim(input), (claimed) => {
          const isOfHosts = input.space === spaceOf(NAMESPACE, "records")
          if (isOfHosts && claimed.length > 0) history.claims.push({ host: process, time })
          return claimed
        })
      }
      let hasNewHold = false
      const create: SessionStore.Service["create"] = (input) =>
        Effect.tap(records.create(input), (created) =>
          Effect.sync(() => {
            hasNewHold = input.space === spaceOf(NAMESPACE, "holds") && created._tag === "Some"
          })
        )
      const extend: SessionStore.Service["extend"] = (input) =>
        Effect.tap(records.extend(input), () =>
          Effect.sync(() => {
            if (!hasNewHold || input.space !== spaceOf(NAMESPACE, "records")) return
            hasNewHold = false
            this.onNextConfirmation?.(process)
            this.onNextConfirmation = undefined
          })
        )
      const createAndExtend: SessionStore.Service["createAndExtend"] = (input) =>
        Effect.all({ version: create(input.create), extended: extend(input.extend) })
      return {
        // Every third link is like a user's own store, so that hosts which reserve holds meet some that do not.
        createAndExtend: ++this.links % 3 === 0 ? undefined : carry("create", createAndExtend),
        durable: true,
        lossless: true,
        createStamped: carry("create", records.createStamped!),
        read: carry("read", records.read),
        create: carry("create", create),
        write: carry("write", records.write),
        remove: carry("remove", records.remove),
        extend: carry("extend", extend),
        claim: carry("claim", claim),
        list: carry("list", records.list)
      }
    })
  }

  private faultFor(process: Process): StoreFault | undefined {
    const { world } = this
    const outage = this.outages.find(({ until, only = process }) => only === process && world.timeline.now < until)
    return outage?.fault ?? world.fault(world.scenario.faults.storeRate, world.scenario.faults.store)
  }

  private carry<A>(process: Process, name: string, operation: Effect.Effect<A, StoreError>) {
    const { world } = this
    if (isGone(process)) return unreachable
    const fault = this.faultFor(process)
    if (!fault) {
      const latency = world.dice.pick([0, 0, 0, 0, 10])
      return latency === 0 ? Effect.andThen(Effect.yieldNow, operation) : this.landing(latency, operation)
    }
    world.note(`${process.name} store ${name} ${fault}`, `store ${fault}`)
    const trouble: Span = { from: world.moment() }
    process.troubles.push(trouble)
    return Effect.ensuring(
      this.spoil(fault, operation),
      Effect.sync(() => {
        trouble.to = world.moment()
      })
    )
  }

  private spoil<A>(fault: StoreFault, operation: Effect.Effect<A, StoreError>): Effect.Effect<A, StoreError> {
    const delay = this.world.dice.pick([200, 1000, 4000])
    switch (fault) {
      case "fails":
        return unreachable
      case "hangs":
        return Effect.never
      case "lands late":
        return this.landing(delay, operation)
      case "answers late":
        return Effect.tap(operation, this.world.timeline.sleep(delay))
      case "answer lost":
        return Effect.andThen(operation, unreachable)
    }
  }

  /** An operation that has left cannot be called back. */
  private landing<A>(delay: number, operation: Effect.Effect<A, StoreError>): Effect.Effect<A, StoreError> {
    this.inFlight++
    const fiber = this.world.timeline.fork(Effect.delay(operation, delay))
    fiber.addObserver(() => this.inFlight--)
    return Fiber.join(fiber)
  }
}
