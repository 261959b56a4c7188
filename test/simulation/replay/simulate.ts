/** One run of the small profile: a real pool makes a few calls to real hosts with replay, under dense faults. */
import { Clock, Effect, Option, References } from "effect"
import { SessionPool, SessionStore } from "mcp-sessions"
import { makeEndpoint } from "../../../src/transport/Endpoint.ts"
import { httpConnector } from "../../../src/transport/internal/connectors.ts"
import { Hosts, loggerOf, REAPER, TOOL, USER_HEADER } from "./hosts.ts"
import { check, type Violation } from "./invariants.ts"
import { makeWire, URL } from "./network.ts"
import { type Scenario, STORM } from "./scenario.ts"
import { Store } from "./store.ts"
import { type Call, World } from "./world.ts"

export interface Outcome {
  readonly seed: number
  readonly scenario: Scenario
  readonly violations: ReadonlyArray<Violation>
  readonly trace: ReadonlyArray<string>
  readonly seen: ReadonlySet<string>
}

/** How far the pool's wall clock may jump. */
const JUMPS = [-5000, -800, 2500, 4000]

const drawCall = ({ dice, scenario }: World, index: number): Call => ({
  token: `call${index}`,
  user: dice.pick(["alice", "alice", "bob"]),
  millis: dice.pick([0, 0, 100, 1500, 4000]),
  steps: dice.pick([0, 0, 2]),
  // An answer must reach the replica that has asked.
  asks: scenario.replicas === 1 && scenario.era !== "stateless" && dice.chance(0.25),
  isIdempotent: !scenario.isCalm && dice.chance(0.15),
  patience: dice.chance(0.15) ? dice.pick([0, 50, 700]) : undefined,
  heard: [],
  sawOneCopy: false
})

const perform = Effect.fnUntraced(function* (world: World, pool: SessionPool.Service, call: Call) {
  const { token, user, heard, isIdempotent, patience = Infinity } = call
  yield* Effect.sleep(world.dice.pick([0, 0, 10, 400, 1200, 2500]))
  const result = yield* pool
    .session({ principal: user })
    .callTool(
      TOOL,
      { request: token },
      { idempotent: isIdempotent, onProgress: ({ message }) => Effect.sync(() => heard.push(String(message))) }
    )
    .pipe(Effect.result, Effect.timeoutOption(patience))
  const outcome = Option.getOrUndefined(result)
  if (outcome?._tag === "Success") heard.push((outcome.success.content[0] as { text: string }).text)
  call.outcome = outcome ? (outcome._tag === "Success" ? "ok" : outcome.failure) : "interrupted"
  const kind = typeof call.outcome === "string" ? call.outcome : call.outcome._tag
  world.note(`${token} ends: ${kind}`, `call ${kind}`)
})

const story = Effect.fnUntraced(function* (world: World) {
  const { dice, scenario, timeline } = world
  const store = new Store(world, yield* Effect.orDie(SessionStore.makeMemory()))
  const hosts = new Hosts(world, store)
  for (let place = 0; place < scenario.replicas; place++) yield* hosts.start(place)

  const clock = yield* Clock.Clock
  let skew = 0
  const currentTimeMillisUnsafe = (): number => clock.currentTimeMillisUnsafe() + skew
  const poolClock = { ...clock, currentTimeMillisUnsafe, currentTimeMillis: Effect.sync(currentTimeMillisUnsafe) }

  const strike = (upset: Scenario["upsets"][number]): Effect.Effect<void> => {
    world.note(upset, upset)
    if (upset === "store loses data") return store.loseData
    if (upset === "store outage") return Effect.sync(() => (store.downUntil = timeline.now + dice.pick([200, 4000])))
    if (upset === "pool's clock jumps") return Effect.sync(() => (skew = dice.pick(JUMPS)))
    const place = dice.between(0, scenario.replicas - 1)
    const host = hosts.members[place]!
    if (stopped.has(host)) return Effect.void
    stopped.add(host)
    return Effect.andThen(
      hosts.stop(host, upset === "host crash"),
      Effect.suspend(() => hosts.start(place))
    )
  }
  const stopped = new Set<unknown>()

  yield* Effect.gen(function* () {
    const protocol = scenario.era === "modern" ? "modern" : "legacy"
    const pool = yield* SessionPool.make({
      endpoint: makeEndpoint("http", httpConnector("http", URL, { protocol, listen: false }, makeWire(world, hosts))),
      headers: ({ principal = "" }) => ({ [USER_HEADER]: principal }),
      handlers: {
        elicitation: ({ params }) => Effect.succeed({ action: "accept", content: { token: params.message } })
      },
      // The turns of one session wait for each other.
      requestTimeout: scenario.isCalm ? 30_000 : 8000,
      totalTimeout: 40_000,
      drainTimeout: 0
    }).pipe(Effect.provideService(Clock.Clock, poolClock), Effect.provide(loggerOf(world, "the pool")), Effect.orDie)
    for (let index = 1; index <= scenario.calls; index++) world.calls.set(`call${index}`, drawCall(world, index))
    const calls = [...world.calls.values()].map((call) =>
      Effect.provideService(perform(world, pool, call), Clock.Clock, poolClock)
    )
    const upsets = scenario.upsets.map((upset) =>
      Effect.delay(
        Effect.suspend(() => strike(upset)),
        dice.pick([5, 60, 450, 1250, dice.between(1, STORM)])
      )
    )
    yield* Effect.all([...calls, ...upsets], { concurrency: "unbounded", discard: true })
    while (world.inFlight > 0) yield* Effect.sleep(1003)
  }).pipe(Effect.scoped)

  // Waiting for the sweeps costs as much as the rest, so only a share of the runs does.
  if (scenario.store !== "none" && scenario.timeToLive <= 1000 && dice.chance(0.2)) {
    const until = timeline.now + 15_000 + 3 * REAPER.holdTimeToLive
    while (timeline.now < until && (yield* store.kept).length > 0) yield* Effect.sleep(2000)
    const { length } = yield* store.kept
    if (length > 0) world.leftovers.push(`the store still has ${length} records of replay`)
    world.seen.add("sweeps awaited")
  }
  yield* Effect.forEach(hosts.members, (host) => hosts.stop(host, false), { concurrency: "unbounded" })
  while (timeline.timers > 0 && timeline.now < 120_000) yield* Effect.sleep(5000)
})

export const simulate = async (seed: number): Promise<Outcome> => {
  const world = new World(seed)
  const { scenario, timeline, trace, seen } = world
  const program = Effect.provideService(story(world), References.TracerEnabled, false)
  world.stuck = await timeline.run(program, { seed, stepsBeforeYield: 2048, leadIn: 0, observe: () => {} })
  return { seed, scenario, violations: check(world), trace, seen }
}
