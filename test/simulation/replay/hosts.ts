/** The replicas of a real `SessionHost`, whose one tool records each of its runs. */
import { Cause, Effect, Exit, Logger, Scope } from "effect"
import { SessionStore } from "mcp-sessions"
import { AgentServer, SessionHost } from "mcp-sessions/server"
import { REAPER } from "./scenario.ts"
import { NAMESPACE, type Store } from "./store.ts"
import type { Run, World } from "./world.ts"

export const TOOL = "work"
export const USER_HEADER = "x-user"

export interface Host {
  readonly name: string
  readonly scope: Scope.Closeable
  /** Nothing that it does after this reaches the rest of the world. */
  isGone: boolean
  /** The records of tasks that the store has acknowledged while they were alive, less the tasks that it has begun. */
  spareTaskRecords: number
  readonly onGone: Set<() => void>
  fetch: SessionHost.Service["fetch"]
}

export const loggerOf = (world: World, name: string) =>
  Logger.layer([
    Logger.make(({ logLevel, message, cause }) => {
      if (logLevel === "Error") world.defects.push(`${name} logs ${message} ${Cause.pretty(cause)}`)
    })
  ])

const begin = (world: World, host: Host, run: Run): void => {
  const other = world.runs.find((each) => each.conversation === run.conversation && !each.end && !each.host.isGone)
  if (other) world.overlaps.push(`${run.token} began while ${other.token} ran`)
  const isStored = run.isTask && world.scenario.store !== "none"
  if (isStored && host.spareTaskRecords-- <= 0) world.unrecorded.push(`${run.token} began with none`)
  world.runs.push(run)
}

/** The network adds the request's key to the argument, after a space. */
const agentOf = (world: World, host: Host) =>
  AgentServer.make({
    name: TOOL,
    task: world.scenario.task,
    run: ({ request, conversation: { id: conversation, principal }, progress, elicit }) =>
      Effect.suspend(() => {
        const [token = "", key] = request.split(" ")
        const { millis: given, isStarted, steps, asks, heard } = world.calls.get(token)!
        // A long task outlasts an outage of the store.
        const millis = isStarted && given === 4000 ? 7000 : given
        const isTask = isStarted || (world.scenario.task !== undefined && world.scenario.era === "modern")
        const run: Run = { token, key, principal, host, conversation, isTask }
        if (!host.isGone) begin(world, host, run)
        world.note(`${host.name} runs ${token}`)
        const work = Effect.gen(function* () {
          for (let step = 0; step < steps; step++) yield* Effect.andThen(progress(token), Effect.sleep(millis / steps))
          if (asks) {
            const requestedSchema = { type: "object", properties: { token: { type: "string" } } } as const
            const answer = yield* Effect.option(Effect.timeout(elicit({ message: token, requestedSchema }), 5000))
            if (answer._tag === "Some") {
              world.seen.add("question answered")
              heard.push(String(answer.value.content?.token))
            }
          }
          if (steps === 0 && millis > 0) yield* Effect.sleep(millis)
          return token
        })
        return Effect.onExit(work, (exit) =>
          Effect.sync(() => {
            run.end = Exit.isSuccess(exit) ? "finished" : "aborted"
            if (!host.isGone) run.endedAt = world.timeline.now
          })
        )
      })
  })

export class Hosts {
  readonly members: Array<Host> = []
  private readonly world: World
  private readonly store: Store
  private started = 0

  constructor(world: World, store: Store) {
    this.world = world
    this.store = store
  }

  start(place: number): Effect.Effect<void> {
    const { world, store } = this
    const { timeToLive, maxBytes, capacity, era, storeTimeout, store: kind } = world.scenario
    const name = `host${++this.started}`
    const host = { name, scope: Scope.makeUnsafe(), isGone: false, spareTaskRecords: 0, onGone: new Set() } as Host
    const made = SessionHost.make({
      server: agentOf(world, host),
      principal: ({ request }) => request.headers.get(USER_HEADER),
      namespace: NAMESPACE,
      replay: { timeToLive, maxBytes },
      stateless: era === "stateless",
      capacity,
      storeTimeout,
      drainTimeout: 300,
      reaper: REAPER
    })
    return (kind === "none" ? made : Effect.provideService(made, SessionStore, store.linkOf(host))).pipe(
      Scope.provide(host.scope),
      Effect.provide(loggerOf(world, name)),
      Effect.map(({ fetch }) => {
        this.members[place] = Object.assign(host, { fetch })
      }),
      Effect.orDie
    )
  }

  /** A crashed host is cut off first, and then shut down where nobody sees it. */
  stop(host: Host, isCrash: boolean): Effect.Effect<void> {
    const leave = Effect.sync(() => {
      host.isGone = true
      for (const listener of [...host.onGone]) listener()
    })
    const close = Scope.close(host.scope, Exit.void)
    return isCrash ? Effect.andThen(leave, close) : Effect.andThen(close, leave)
  }
}
