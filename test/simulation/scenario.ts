/** What a seed decides before the run begins. Durations are milliseconds. */
import type { Dice } from "./dice.ts"

export const NETWORK_FAULTS = [
  "refused",
  "connect hangs",
  "request cut",
  "request late",
  "429",
  "503",
  "502 before",
  "502 after",
  "reply cut",
  "reply late",
  "reply stalls",
  "stale sockets"
] as const

export const GATEWAY_FAULTS = ["result on GET", "resume refused", "session cuts replies"] as const

export const STORE_FAULTS = ["fails", "hangs", "lands late", "answers late", "answer lost"] as const

export const UPSETS = [
  "host restart",
  "host crash",
  "host stall",
  "pool restart",
  "pool crash",
  "network outage",
  "store outage",
  "store partition",
  "tokens expire"
] as const

const COST_HOLDS: ReadonlyArray<Upset> = ["host stall", "store outage", "store partition"]

export type GatewayFault = (typeof GATEWAY_FAULTS)[number]
export type NetworkFault = (typeof NETWORK_FAULTS)[number]
export type StoreFault = (typeof STORE_FAULTS)[number]
export type Upset = (typeof UPSETS)[number]

/** For how long callers start calls, and faults are injected. */
export const STORM = 10_000

export const makeScenario = (dice: Dice) => {
  const durable = dice.chance(0.55)
  const pooling = dice.chance(0.9)
  const poolStore = pooling && dice.chance(0.45)
  const scenario = {
    durable,
    poolStore,
    /** For how long the hosts run before the storm. A new one claims nothing for a while. */
    leadIn: durable ? dice.pick([0, 16_000, 16_000]) : 0,
    replicas: dice.pick(durable ? [1, 2, 2, 3] : [1, 1, 2]),
    affinity: dice.chance(durable ? 0.3 : 0.85),
    pools: dice.pick([1, 1, 2]),
    callers: dice.between(2, 6),
    identities: dice.between(2, 7),
    app: dice.pick(["agent", "agent", "multiTurn", "tools", "tools"]),
    /** Whether each conversation has a live value. */
    opens: dice.chance(0.5),
    /** A fiber is preempted after this many steps. The first is Effect's default. */
    stepsBeforeYield: dice.pick([2048, 2048, 2048, 200, 40]),
    /** Whether the pools are tried once more after the storm, or shut down at once. */
    probes: dice.chance(0.5),
    /** Whether hosts without a durable store shut down at the end with their sessions still open. */
    abruptEnd: !durable && dice.chance(0.4),
    endpoint: { protocol: dice.pick(["auto", "auto", "auto", "legacy", "legacy", "modern"]), listen: dice.chance(0.6) },
    pool: {
      pooling,
      capacity: dice.pick([1, 2, 3, 8]),
      maxConcurrency: dice.pick([2, 4, 256]),
      maxConcurrencyPerSession: dice.pick([1, 2, 64]),
      acquireTimeout: dice.pick([0, 500, 5000]),
      idleTimeToLive: dice.pick([300, 2000, 60_000]),
      maxLifetime: dice.pick([undefined, undefined, 3000]),
      retain: pooling ? dice.pick(poolStore ? [undefined, 6000, 60_000] : [0, 0, 0, 6000]) : 0,
      requestTimeout: dice.pick([1500, 4000]),
      totalTimeout: dice.pick([6000, 15_000]),
      drainTimeout: dice.pick([0, 500, 5000]),
      onLost: dice.pick(["replace", "replace", "replace", "fail"])
    },
    host: {
      stateless: dice.chance(0.15),
      capacity: dice.pick([2, 4, 16, 16]),
      maxSessionsPerPrincipal: dice.pick([undefined, undefined, 2]),
      idleTimeToLive: dice.pick([1500, 4000, 12_000]),
      drainTimeout: dice.pick([0, 500, 3000]),
      storeTimeout: dice.pick([500, 3000]),
      reaper: {
        concurrency: dice.pick([1, 4]),
        timeout: 2000,
        maxBacklog: dice.pick([2, 1000, 1000]),
        sweepInterval: dice.pick([1000, 5000]),
        holdTimeToLive: dice.pick([6000, 15_000])
      }
    },
    faults: {
      network: dice.some(NETWORK_FAULTS),
      gateway: dice.some(GATEWAY_FAULTS),
      networkRate: dice.pick([0, 0.04, 0.1, 0.25]),
      store: dice.some(STORE_FAULTS),
      storeRate: dice.pick([0, 0, 0.03, 0.15]),
      /** Of `create`, `open`, `delete` and the pool's hooks. */
      callbackRate: dice.pick([0, 0.05, 0.25]),
      upsets: dice.some(UPSETS),
      upsetCount: dice.between(0, 5)
    }
  }
  /** With a hub in each pool's place, it reloads this often. */
  const reloads = dice.chance(0.3) ? dice.pick([0, 3, 8]) : undefined
  const { storeRate, upsets } = scenario.faults
  const mayLapse = durable && (storeRate > 0 || upsets.some((upset) => COST_HOLDS.includes(upset)))
  // From a die of its own, so that a seed without replay has the run for which `safeguards.ts` has chosen it.
  const replay = dice.fork().chance(0.25) && { timeToLive: 8000 }
  return {
    ...scenario,
    host: { ...scenario.host, replay },
    reloads,
    /**
     * The longest that work takes which cannot be aborted: `create`, and a tool that ignores its signal. Where a hold may
     * lapse, the host asks the application to stop within a fifth of `holdTimeToLive`, since nothing else can stop it.
     */
    longestUnstoppable: mayLapse ? scenario.host.reaper.holdTimeToLive / 5 - 1 : Infinity
  }
}

export type Scenario = ReturnType<typeof makeScenario>
