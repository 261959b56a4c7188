/** One run of the small profile: a real pool makes a few calls to real hosts with replay, under dense faults. */
import { Clock, Effect, Latch, Option, References } from "effect"
import { type SessionError, SessionPool, SessionStore } from "mcp-sessions"
import { makeEndpoint } from "../../../src/transport/Endpoint.ts"
import { httpConnector } from "../../../src/transport/internal/connectors.ts"
import { type Host, Hosts, loggerOf, TOOL, USER_HEADER } from "./hosts.ts"
import { check, type Violation } from "./invariants.ts"
import { makeWire, URL } from "./network.ts"
import { REAPER, type Scenario, STORM } from "./scenario.ts"
import { Store } from "./store.ts"
import { type Call, World } from "./world.ts"

export interface Outcome {
  readonly seed: number
  readonly scenario: Scenario
  readonly violations: ReadonlyArray<Violation>
  readonly trace: ReadonlyArray<string>
  readonly seen: ReadonlySet<string>
}

/** Past the pool's `totalTimeout`, and the longest that a task may then take. */
const LONGEST_CALL = 60_000

/** How far the pool's wall clock may jump. */
const JUMPS = [-5000, -800, 2500, 4000]

const deletesSessions = (scenario: Scenario): boolean =>
  scenario.deletesSessions && scenario.task !== undefined && scenario.era === "legacy"

const drawCall = ({ dice, scenario }: World, index: number): Call => ({
  token: `call${index}`,
  user: dice.pick(["alice", "alice", "bob"]),
  millis: dice.pick([0, 0, 100, 1500, 4000]),
  steps: dice.pick([0, 0, 2]),
  // An answer must reach the replica that has asked.
  asks: scenario.replicas === 1 && scenario.era !== "stateless" && dice.chance(0.25),
  isIdempotent: !scenario.isCalm && dice.chance(0.2),
  isStarted:
    scenario.task !== undefined && scenario.era !== "stateless" && (dice.chance(0.6) || deletesSessions(scenario)),
  patience: dice.chance(0.15) ? dice.pick([0, 50, 700]) : undefined,
  heard: [],
  endings: new Map(),
  sawOneCopy: false
})

const perform = Effect.fnUntraced(function* (
  world: World,
  pool: SessionPool.Service,
  call: Call,
  started: Latch.Latch
) {
  const { token, user, heard, isIdempotent, isStarted, patience } = call
  yield* Effect.sleep(world.dice.pick([0, 0, 10, 400, 1200, 2500]))
  const session = pool.session({ principal: user })
  const onProgress = ({ message }: { message?: string | undefined }) =>
    Effect.sync(() => message && heard.push(message))
  const options = { idempotent: isIdempotent, onProgress }
  const collect = ({ id }: { readonly id: string }) => {
    const { result, status, cancel } = session.task(id, { onProgress })
    call.status = status
    const note = (ending: string) => call.endings.has(ending) || call.endings.set(ending, world.timeline.now)
    const look = Effect.ignore(Effect.map(status, (now) => now === "working" || now === "input_required" || note(now)))
    const cancelled = Effect.andThen(Effect.delay(Effect.ignore(cancel), world.dice.pick([0, 90, 1400, 2000])), look)
    const collected = Effect.tap(result, () => Effect.sync(() => note("completed")))
    world.seen.add("a task was started")
    const beside = world.dice.chance(0.4) ? cancelled : Effect.void
    return Effect.all([Effect.result(collected), beside], { concurrency: 2 }).pipe(
      Effect.tap(Effect.andThen(look, Effect.delay(look, 2500))),
      Effect.flatMap(([outcome]) => Effect.fromResult(outcome))
    )
  }
  const work: Effect.Effect<{ content: Array<unknown> }, SessionError> = isStarted
    ? Effect.flatMap(Effect.ensuring(session.startTask(TOOL, { request: token }, options), started.open), collect)
    : session.callTool(TOOL, { request: token }, options)
  const outcome = Option.getOrUndefined(yield* Effect.timeoutOption(Effect.result(work), patience ?? LONGEST_CALL))
  yield* started.open
  if (!outcome && patience === undefined) world.defects.push(`${token} never ended`)
  if (outcome?._tag === "Success") heard.push((outcome.success.content[0] as { text: string }).text)
  call.outcome = outcome ? (outcome._tag === "Success" ? "ok" : outcome.failure) : "interrupted"
  for (const ending of call.endings.keys()) world.seen.add(`task ${ending}`)
  const kind = typeof call.outcome === "string" ? call.outcome : call.outcome._tag
  world.note(`${token} ends: ${kind}`, `call ${kind}`)
})

/** Deletes each user's session behind the pool's back. */
const deleteSessions = Effect.fnUntraced(function* (world: World, pool: SessionPool.Service, hosts: Hosts) {
  for (const user of new Set([...world.calls.values()].map(({ user }) => user))) {
    const info = yield* Effect.option(pool.session({ principal: user }).info)
    const headers = { [USER_HEADER]: user, "mcp-session-id": Option.getOrUndefined(info)?.sessionId ?? "" }
    const host = world.dice.pick(hosts.members)
    if (host.isGone) continue
    const { status } = yield* Effect.promise(() => host.fetch(new Request(URL, { method: "DELETE", headers })))
    world.note(`the session of ${user} is deleted: ${status}`, "session deleted")
  }
})

/** Once a crashed host's records have run out, and before or after a sweep, a sound store shows its tasks as ended. */
const checkTasksOf = Effect.fnUntraced(function* (world: World, host: Host) {
  const { dice, scenario, runs, calls } = world
  const isSound = scenario.store !== "none" && scenario.storeRate === 0 && !scenario.upsets.includes("store outage")
  if (!isSound || scenario.task?.timeToLive !== 8000 || scenario.capacity < 100) return
  yield* Effect.sleep(REAPER.holdTimeToLive + dice.pick([1, REAPER.sweepInterval + 100]))
  for (const { token } of runs.filter((run) => run.host === host)) {
    const { status, isIdempotent } = calls.get(token)!
    if (!status || isIdempotent) continue
    const told = yield* Effect.catch(status, ({ message }) => Effect.succeed(message))
    world.note(`the task of ${token} is ${told}`, "a crashed host's task was looked up")
    if (/^(working|input_required)$|is not known/.test(told)) world.unnoticedDeaths.push(`${token}: ${told}`)
  }
})

/** No record is renewed during an outage, so no task may outlast one of `holdTimeToLive`. */
const outage = Effect.fnUntraced(function* ({ dice, scenario, timeline, runs, unrenewed }: World, store: Store) {
  const millis = dice.pick([200, 4000])
  store.downUntil = Math.max(store.downUntil, timeline.now + millis)
  if (scenario.store === "none" || !scenario.task || millis < REAPER.holdTimeToLive) return
  const tasks = runs.filter(({ isTask }) => isTask)
  yield* Effect.sleep(REAPER.holdTimeToLive)
  for (const { token, end, host } of tasks) if (!end && !host.isGone) unrenewed.push(`${token} still runs`)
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
    if (upset === "store outage") return outage(world, store)
    if (upset === "pool's clock jumps") return Effect.sync(() => (skew = dice.pick(JUMPS)))
    const place = dice.between(0, scenario.replicas - 1)
    const host = hosts.members[place]!
    if (stopped.has(host)) return Effect.void
    stopped.add(host)
    const replace = Effect.andThen(
      hosts.stop(host, upset === "host crash"),
      Effect.suspend(() => hosts.start(place))
    )
    if (upset !== "host crash") return replace
    return Effect.all([replace, checkTasksOf(world, host)], { concurrency: 2, discard: true })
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
    const starts = [...world.calls.values()].map((call) => ({ call, started: Latch.makeUnsafe() }))
    const calls = starts.map(({ call, started }) =>
      Effect.provideService(perform(world, pool, call, started), Clock.Clock, poolClock)
    )
    const allStarted = Effect.forEach(starts, ({ started }) => started.await)
    if (deletesSessions(scenario)) calls.push(Effect.andThen(allStarted, deleteSessions(world, pool, hosts)))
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
    const until = timeline.now + 25_000 + 3 * REAPER.holdTimeToLive
    while (timeline.now < until && (yield* store.kept) > 0) yield* Effect.sleep(2000)
    const kept = yield* store.kept
    if (kept > 0) world.leftovers.push(`the store still has ${kept} records of calls and tasks`)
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
