/** What a seed of the small profile decides: few calls under dense faults, on hosts with replay. Durations are milliseconds. */
import type { Dice } from "../dice.ts"

/** These lose nothing for good, so with no other fault every call must succeed. */
export const CUTS = ["request lost", "reply lost", "reply torn", "502 after", "request late"] as const

export const NETWORK_FAULTS = [
  ...CUTS,
  "copy first",
  "copy later",
  "refused",
  "503",
  "404",
  "400 twice",
  "409 garbled"
] as const

/** What a full log has most to fear. */
const LATECOMERS = ["copy later", "copy later", "copy first", "request late"] as const

export const STORE_FAULTS = ["fails", "lands late", "answers late", "answer lost"] as const

export const UPSETS = ["host crash", "host restart", "store outage", "store loses data", "pool's clock jumps"] as const

/** For how long faults are injected. */
export const STORM = 3000

export const REAPER = { holdTimeToLive: 3000, sweepInterval: 1000 }

const drawRarities = (dice: Dice) => ({
  /** The longer one lets the store answer after a task's record has run out. */
  storeTimeout: dice.pick([2000, 2000, 5000]),
  /** Where there are tasks and sessions: every call is a task, and the sessions are deleted once all have started. */
  deletesSessions: dice.chance(0.3)
})

export const makeScenario = (dice: Dice) => {
  const store = dice.pick(["none", "none", "stamped", "stamped", "lossless", "lossy"])
  const isCalm = dice.chance(0.2)
  const isSmall = !isCalm && dice.chance(0.3)
  return {
    /** `lossless` and `lossy` are users' stores, which have no `createStamped`. */
    store,
    /** It has only `CUTS`, and a log with time and room enough. */
    isCalm,
    replicas: store === "none" ? 1 : dice.pick([1, 2, 2]),
    era: dice.pick(["legacy", "legacy", "modern", "modern", "stateless"]),
    calls: dice.between(2, 3),
    /** Set if the tool can run as a task. */
    task: dice.chance(0.3) ? { timeToLive: isCalm ? 60_000 : dice.pick([1000, 8000]) } : undefined,
    timeToLive: isCalm ? 20_000 : dice.pick([300, 1000, 4000]),
    maxBytes: isSmall ? dice.pick([3500, 6000]) : 2 ** 26,
    capacity: isCalm ? 100 : dice.pick([2, 100, 100]),
    network: isCalm ? CUTS : [dice.pick(NETWORK_FAULTS), ...(isSmall ? LATECOMERS : dice.some(NETWORK_FAULTS))],
    networkRate: dice.pick([0.3, 0.5, 0.7]),
    storeFaults: dice.some(STORE_FAULTS),
    storeRate: isCalm ? 0 : dice.pick([0, 0.05, 0.25]),
    upsets: isCalm ? [] : Array.from({ length: dice.between(0, 2) }, () => dice.pick(UPSETS)),
    ...drawRarities(dice.fork())
  }
}

export type Scenario = ReturnType<typeof makeScenario>
