/** The replicas of a real `SessionHost`, whose one tool records each of its runs. */
import { Cause, Effect, Exit, Logger, Scope } from "effect"
import { SessionStore } from "mcp-sessions"
import { AgentServer, SessionHost } from "mcp-sessions/server"
import { NAMESPACE, type Store } from "./store.ts"
import type { Run, World } from "./world.ts"

export const TOOL = "work"
export const USER_HEADER = "x-user"
export const REAPER = { holdTimeToLive: 3000, sweepInterval: 1000 }

export interface Host {
  readonly name: string
  readonly scope: Scope.Closeable
  /** Nothing that it does after this reaches the rest of the world. */
  isGone: boolean
  readonly onGone: Set<() => void>
  fetch: SessionHost.Service["fetch"]
}

export const loggerOf = (world: World, name: string) =>
  Logger.layer([
    Logger.make(({ logLevel, message, cause }) => {
      if (logLevel === "Error") world.defects.push(`${name} logs ${message} ${Cause.pretty(cause)}`)
    })
  ])

/** The network adds the request's key to the argument, after a space. */
const agentOf = (world: World, host: Host) =>
  AgentServer.make({
    name: TOOL,
    run: ({ request, conversation: { principal }, progress, elicit }) =>
      Effect.suspend(() => {
        const [token = "", key] = request.split(" ")
        const { millis, steps, asks, heard } = world.calls.get(token)!
        const run: Run = { token, key, principal }
        if (!host.isGone) world.runs.push(run)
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
          Effect.sync(() => (run.end = Exit.isSuccess(exit) ? "finished" : "aborted"))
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
    const { timeToLive, maxBytes, capacity, era, store: kind } = world.scenario
    const name = `host${++this.started}`
    const host = { name, scope: Scope.makeUnsafe(), isGone: false, onGone: new Set() } as Host
    const made = SessionHost.make({
      server: agentOf(world, host),
      principal: ({ request }) => request.headers.get(USER_HEADER),
      namespace: NAMESPACE,
      replay: { timeToLive, maxBytes },
      stateless: era === "stateless",
      capacity,
      storeTimeout: 2000,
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
