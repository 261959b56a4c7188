/** What must be true after every run of the small profile. Each invariant yields what breaks it. */
import type { Call, Run, World } from "./world.ts"

/** The failures that leave it open whether the tool ran. Every other one says that it did not. */
const MAY_HAVE_RUN = ["ToolError", "InvalidResult", "OutcomeUnknown"]

const runsOf = ({ runs }: World, { token }: Call): Array<Run> => runs.filter((run) => run.token === token)

const invariants = {
  *"no unsafe call ran twice"(world) {
    for (const call of world.calls.values()) {
      const { length } = runsOf(world, call)
      if (!call.isIdempotent && length > 1) yield `${call.token} ran ${length} times`
    }
  },

  *"no key ran that was said not to"({ runs, unrun }) {
    for (const { token, key } of runs) if (key && unrun.has(key)) yield `${token} ran under ${key}`
  },

  *"no call ran that was said not to"(world) {
    for (const call of world.calls.values()) {
      const { outcome, token, sawOneCopy } = call
      if (typeof outcome !== "object" || MAY_HAVE_RUN.includes(outcome._tag) || sawOneCopy) continue
      if (runsOf(world, call).length > 0) yield `${token} ran, and failed with ${outcome._tag}: ${outcome.message}`
    }
  },

  *"everybody got their own"(world) {
    yield* world.leaks
    for (const call of world.calls.values()) {
      const { token, heard, outcome, user } = call
      const runs = runsOf(world, call)
      if (heard.some((other) => other !== token)) yield `${token} heard ${heard}`
      if (outcome === "ok" && runs.length === 0) yield `${token} got a result, but never ran`
      if (runs.some(({ principal }) => principal !== user)) yield `${token} ran as somebody else`
    }
  },

  *"cuts alone fail no call"({ scenario, calls }) {
    if (!scenario.isCalm || scenario.store === "lossy") return
    for (const { token, outcome, endings } of calls.values()) {
      if (typeof outcome === "object" && !endings.has("cancelled"))
        yield `${token} failed with ${outcome._tag}: ${outcome.message}`
    }
  },

  *"a call that is given up stops"(world) {
    if (!world.scenario.isCalm || world.scenario.task) return
    for (const call of world.calls.values()) {
      if (call.outcome !== "interrupted" || call.millis < 4000 || call.asks) continue
      if (runsOf(world, call).some(({ end }) => end === "finished")) yield `${call.token} ran to its end`
    }
  },

  *"a task keeps its outcome"({ calls }) {
    for (const { token, endings } of calls.values()) if (endings.size > 1) yield `${token} was ${[...endings.keys()]}`
  },

  *"a task that is said to have failed has stopped"(world) {
    for (const call of world.calls.values()) {
      const failedAt = call.endings.get("failed") ?? Infinity
      if (call.isIdempotent || !runsOf(world, call).some(({ endedAt = 0 }) => endedAt > failedAt)) continue
      yield `${call.token} ran on after it had failed at ${failedAt} ms`
    }
  },

  *"a task begins only with a live record"({ scenario, unrecorded, taskIds, taskRecords }) {
    yield* unrecorded
    if (scenario.store !== "none" && taskIds.size > taskRecords) yield `${taskIds.size} ids for ${taskRecords} records`
  },

  "a task stops before its record runs out": ({ unrenewed }) => unrenewed,

  "a task's death is noticed in time": ({ unnoticedDeaths }) => unnoticedDeaths,

  "turns of one conversation never overlap": ({ overlaps }) => overlaps,

  "what has expired is reaped": ({ leftovers }) => leftovers,

  *"every run ends, and nothing dies"({ stuck, defects, timeline }) {
    yield* defects
    if (stuck) yield `the run is stuck: ${stuck}`
    else if (timeline.timers > 0) yield `${timeline.timers} timers are still set after shutdown`
  }
} satisfies Record<string, (world: World) => Iterable<string>>

export type InvariantName = keyof typeof invariants

export interface Violation {
  readonly invariant: InvariantName
  readonly detail: string
}

export const check = (world: World): ReadonlyArray<Violation> =>
  Object.entries<(world: World) => Iterable<string>>(invariants).flatMap(([invariant, breaches]) =>
    [...breaches(world)].map((detail) => ({ invariant: invariant as InvariantName, detail }))
  )
