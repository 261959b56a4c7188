import { Effect, Supervisor as FiberSupervisor, Metric } from "effect"
import { vi } from "vitest"
import { Supervisor } from "../../src/core/internal/supervisor.ts"

/**
 * Until the scope closes, the first run of each background loop of this task dies with a defect. Call it before the
 * loop is started. `deaths` says how many have died.
 */
export const killFirstRunOf = (task: string) => {
  const { loop } = Supervisor.prototype
  const killed = { deaths: 0 }
  function loopThatDiesOnce(this: Supervisor<any>, name: string, effect: Effect.Effect<any, any, any>) {
    let isFirst = name === task
    const doomed = Effect.suspend(() => {
      if (!isFirst) return effect
      isFirst = false
      killed.deaths++
      return Effect.die(new Error(`${task} was made to die`))
    })
    return loop.call(this, name, doomed)
  }
  return Effect.acquireRelease(
    Effect.sync(() => vi.spyOn(Supervisor.prototype, "loop").mockImplementation(loopThatDiesOnce)),
    (spy) => Effect.sync(() => spy.mockRestore())
  ).pipe(Effect.as(killed))
}

/** How many defects the owner of this name has counted in this task. */
export const defectsCounted = (name: string, task: string) =>
  Effect.map(Metric.snapshot, (all) => {
    const counter = all.find(
      ({ id, attributes }) =>
        id === "mcp_sessions_background_defects_total" && attributes?.name === name && attributes.task === task
    )
    return Number((counter?.state as any)?.count ?? 0)
  })

/** Runs a scoped program, and gives how many of the fibers that it started were ever alive, and still are afterwards. */
export const fibersLeftBy = Effect.fnUntraced(function* <E, R>(program: Effect.Effect<unknown, E, R>) {
  const alive = new Set<unknown>()
  let started = 0
  yield* Effect.provideService(Effect.scoped(program), FiberSupervisor.Supervisor, {
    onStart: (fiber) => {
      started++
      alive.add(fiber)
    },
    onEnd: (fiber) => void alive.delete(fiber),
    onBlock: () => {},
    onUnblock: () => {}
  })
  return { started, left: alive.size }
})
