/** The faults that strike a whole process, the network or the store, at random times in the storm. */
import { Effect } from "effect"
import type { Accounts } from "./accounts.ts"
import type { Fleet } from "./fleet.ts"
import type { Process } from "./history.ts"
import type { Hosts } from "./hosts.ts"
import type { Network } from "./network.ts"
import type { Pools } from "./pools.ts"
import { STORE_FAULTS, STORM, type Upset } from "./scenario.ts"
import { stall } from "./stall.ts"
import type { Store } from "./store.ts"
import type { World } from "./world.ts"

export interface Parts {
  readonly hosts: Hosts
  readonly pools: Pools
  readonly network: Network
  readonly store: Store
  readonly accounts: Accounts
}

/** The worst moment for a stall, which chance alone seldom hits: a host has leave to serve, and has not used it yet. */
const aboutToServe = (store: Store, otherwise: Effect.Effect<Process>): Effect.Effect<Process> =>
  Effect.callback<Process>((resume) => {
    store.onNextConfirmation = (host) => resume(Effect.succeed(host))
  }).pipe(Effect.timeoutOrElse({ duration: 1000, orElse: () => otherwise }))

const strike = (world: World, { hosts, pools, network, store, accounts }: Parts, upset: Upset): Effect.Effect<void> => {
  const { dice } = world
  const restart = <A>(fleet: Fleet<A>, how: "crash" | "restart") =>
    fleet.restart(dice.between(0, fleet.members.length - 1), how, dice.pick([0, 200, 2000]))
  const lasting = (choices: ReadonlyArray<number>, begin: (millis: number) => void) => {
    const millis = dice.pick(choices)
    begin(millis)
    return Effect.map(Effect.sleep(millis), () => world.note(`${upset} is over`))
  }
  world.note(upset, upset)
  switch (upset) {
    case "host restart":
      return restart(hosts, "restart")
    case "host crash":
      return restart(hosts, "crash")
    case "host stall": {
      const anyHost = Effect.sync(() => dice.pick(hosts.members).process)
      const host = world.scenario.durable && dice.chance(0.5) ? aboutToServe(store, anyHost) : anyHost
      return Effect.flatMap(host, (process) => lasting([500, 7000, 16_000], (millis) => stall(world, process, millis)))
    }
    case "pool restart":
      return restart(pools, "restart")
    case "pool crash":
      return restart(pools, "crash")
    case "network outage":
      return lasting([0, 500, 4000], (millis) => network.breakFor(millis))
    case "store outage": {
      const outage = lasting([500, 3000, 10_000, 16_000], (millis) => store.breakFor(millis, dice.pick(STORE_FAULTS)))
      // A replica that joins now has seen nothing of the outage.
      return world.scenario.durable && dice.chance(0.5) ? Effect.andThen(outage, hosts.start()) : outage
    }
    case "store partition": {
      const { process } = dice.pick([...hosts.members, ...(world.scenario.poolStore ? pools.members : [])])
      return lasting([3000, 10_000, 16_000], (millis) => store.breakFor(millis, dice.pick(STORE_FAULTS), process))
    }
    case "tokens expire":
      return Effect.sync(() => accounts.expireTokens())
  }
}

/** Ends when every upset is over, and every process is up again. */
export const upsets = (world: World, parts: Parts): Effect.Effect<void> => {
  const { dice, scenario } = world
  const { upsets, upsetCount } = scenario.faults
  const one = () =>
    Effect.delay(
      Effect.suspend(() => strike(world, parts, dice.pick(upsets))),
      10 * dice.between(1, STORM / 10)
    )
  const reload = Effect.suspend(() => {
    const { process, service } = dice.pick(parts.pools.members)
    world.note(`${process.name} reloads`, "reload")
    return service.reload!
  })
  const reloads = Array.from({ length: scenario.reloads ?? 0 }, () =>
    Effect.delay(reload, 10 * dice.between(1, STORM / 10))
  )
  return Effect.all([...Array.from({ length: upsets.length > 0 ? upsetCount : 0 }, one), ...reloads], {
    concurrency: "unbounded",
    discard: true
  })
}
