/** A process that stalls runs no timer and reads no socket, while the world and the store's clock go on. */
import { Clock, Effect } from "effect"
import type { Process } from "./history.ts"
import type { World } from "./world.ts"

export const stall = (world: World, process: Process, millis: number): void => {
  const from = world.moment()
  if (isStalled(world, process)) return
  process.stall = { from, until: from.time + millis }
  process.troubles.push({ from, to: { ...from, time: from.time + millis } })
  world.history.absences.push({ from: from.time, until: from.time + millis, only: process })
}

export const isStalled = ({ timeline }: World, { stall }: Process): boolean =>
  stall !== undefined && timeline.now < stall.until

export const untilAwake = (world: World, process: Process): Effect.Effect<void> =>
  Effect.suspend(() =>
    isStalled(world, process)
      ? Effect.andThen(world.timeline.sleep(process.stall!.until - world.timeline.now), untilAwake(world, process))
      : Effect.void
  )

/** Gives the effect, and all that it starts, a clock whose timers wait for the process to wake. */
export const inProcess = <A, E, R>(world: World, process: Process, effect: Effect.Effect<A, E, R>) =>
  Effect.clockWith((clock) =>
    Effect.provideService(effect, Clock.Clock, {
      ...clock,
      sleep: (duration) => Effect.andThen(clock.sleep(duration), untilAwake(world, process))
    })
  )
