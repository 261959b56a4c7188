/** One run: a storm of calls and faults, a calm in which the hosts clean up, shutdown, and then the verdict. */
import { Effect } from "effect"
import { spaceOf } from "../../src/server/internal/records/format.ts"
import { Accounts } from "./accounts.ts"
import { Callers } from "./callers.ts"
import { makeHosts } from "./hosts.ts"
import { check, type Violation } from "./invariants.ts"
import { measure } from "./levels.ts"
import { Network } from "./network.ts"
import { makePools } from "./pools.ts"
import type { Scenario } from "./scenario.ts"
import { NAMESPACE, Store } from "./store.ts"
import { type Parts, upsets } from "./upsets.ts"
import { World } from "./world.ts"

export interface Outcome {
  readonly seed: number
  readonly scenario: Scenario
  readonly violations: ReadonlyArray<Violation>
  readonly trace: ReadonlyArray<string>
  readonly seen: ReadonlySet<string>
}

/** Past every idle time, hold, claim and backoff that a scenario can have, one after another. */
const CALM = 180_000
/** Past the longest tool, and the time that a host takes to notice a closed socket. */
const LAST_ECHO = 10_000

/** What the hosts have yet to let go of. */
const holdings = Effect.fnUntraced(function* ({ hosts, store }: Parts) {
  const found: Array<string> = []
  for (const { process, service } of hosts.members) {
    const { open, backlog } = yield* service.stats
    if (open + backlog > 0) found.push(`${process.name} has ${open} connections and a backlog of ${backlog}`)
  }
  const records = yield* store.records
  for (const part of ["records", "holds"] as const) {
    const left = yield* Effect.orDie(records.list({ space: spaceOf(NAMESPACE, part), prefix: "", limit: 1000 }))
    if (left.length > 0) found.push(`the store has ${left.length} ${part}`)
  }
  return found
})

const story = Effect.fnUntraced(function* (world: World, parts: Parts) {
  const { scenario, history, timeline } = world
  const { hosts, pools, network, store } = parts
  for (let place = 0; place < scenario.replicas; place++) yield* hosts.start(place)
  yield* Effect.sleep(scenario.leadIn)
  for (let place = 0; place < scenario.pools; place++) yield* pools.start(place)

  const callers = new Callers(world, pools)
  yield* Effect.all([upsets(world, parts), ...Effect.replicate(callers.run, scenario.callers)], {
    concurrency: "unbounded"
  })
  if (scenario.probes) yield* Effect.forEach(pools.members, (pool) => callers.probe(pool), { concurrency: "unbounded" })
  yield* pools.shutdown
  while (world.isStormy || network.inFlight + store.inFlight > 0) yield* Effect.sleep(1003)

  if (!scenario.abruptEnd) {
    world.note("the calm begins")
    const until = timeline.now + CALM
    // A host without a durable store does not show the conversations that clients name by id.
    const unseen = (): boolean =>
      [...history.conversations.values()].some(
        ({ creates, deletes }) => creates[0]?.host.state === "up" && !deletes.some(({ succeeded }) => succeeded)
      )
    do yield* Effect.sleep(2000)
    while (timeline.now < until && ((yield* holdings(parts)).length > 0 || unseen()))
    history.leftovers.push(...(yield* holdings(parts)))
    if (unseen()) history.leftovers.push("a running host has a conversation that it has not deleted")
  }
  yield* hosts.shutdown
  yield* Effect.sleep(LAST_ECHO)
})

export const simulate = async (seed: number): Promise<Outcome> => {
  const world = new World(seed)
  const { scenario, history, timeline, trace, seen } = world
  const accounts = new Accounts()
  const store = new Store(world)
  const hosts = makeHosts(world, store)
  const network = new Network(world, hosts, accounts)
  const parts = { accounts, store, hosts, network, pools: makePools(world, store, network, accounts) }

  history.stuck = await timeline.run(story(world, parts), {
    seed,
    stepsBeforeYield: scenario.stepsBeforeYield,
    leadIn: scenario.leadIn,
    observe: () => measure(world, network)
  })
  history.timersLeft = timeline.timers
  const violations = check(history, scenario).map((found) => ({ ...found, detail: world.alias(found.detail) }))
  return { seed, scenario, violations, trace, seen }
}
