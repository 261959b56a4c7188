/** Puts a pool together. Each part is given the parts that it uses. */
import { Context, Effect, Latch, type Scope } from "effect"
import type { InvalidConfig } from "../../core/Errors.ts"
import { type Limits, makeLimits } from "../../core/internal/limits/limits.ts"
import { inOrderedScope } from "../../core/internal/orderedScope.ts"
import { Supervisor } from "../../core/internal/supervisor.ts"
import { Timers } from "../../core/internal/timers.ts"
import { makeWarn } from "../../core/internal/warnings.ts"
import type { PoolEvent, PoolService, PoolStats } from "../PoolService.ts"
import { makeAccounts } from "./auth/accounts.ts"
import { makeCredentials } from "./auth/credentials.ts"
import { makeBorrow } from "./call/borrow.ts"
import { makeRunCall, type RunCall } from "./call/call.ts"
import { makeIdentify } from "./call/identify.ts"
import type { ListCache } from "./call/listCache.ts"
import { CallPermits } from "./call/permit.ts"
import { makeSend } from "./call/send.ts"
import { Workflows } from "./call/tally.ts"
import { Health } from "./health.ts"
import { makeHooks } from "./hooks.ts"
import { makeSessions, type Sessions } from "./lifecycle/sessions.ts"
import { snapshotOf } from "./lifecycle/snapshot.ts"
import { makeSessionKinds, type SessionKinds } from "./session/kinds.ts"
import { makeSession } from "./session/methods.ts"
import { readSettings, type Settings } from "./settings.ts"
import { makeFollowTask } from "./tasks/follow.ts"
import { makeTelemetry } from "./telemetry.ts"

/** What a hub adds to each of its pools. */
interface Membership {
  /** Stands for the pool's name in metrics, where that is a user's text. */
  readonly label: string
  readonly lists: ListCache
  readonly onEvent: (event: PoolEvent) => void
  /** Called whenever the pool may have become empty. */
  readonly onChange: () => void
}

/** A pool's service, and what a hub needs besides. */
export interface AssembledPool extends Pick<SessionKinds, "handle" | "lease"> {
  readonly service: PoolService
  readonly map: Pick<Sessions["map"], "has" | "find" | "close">
  readonly health: Health
}

/** Pools that are given the same `limits` share their places and permits. */
export const assemblePool = Effect.fnUntraced(
  function* (
    settings: Settings,
    { places, permits, sharedPermits, opens }: Limits,
    membership?: Membership
  ): Effect.fn.Return<AssembledPool, InvalidConfig, Scope.Scope> {
    const { label = settings.name, lists, onEvent }: Partial<Membership> = membership ?? {}
    const supervisor = yield* Supervisor.make(label)
    const timers = new Timers(supervisor)
    const warn = makeWarn(supervisor)
    const telemetry = yield* makeTelemetry(label, supervisor.context, onEvent)
    const hooks = makeHooks(settings.name, supervisor.context)
    const accounts = makeAccounts(settings, hooks, supervisor)
    const credentials = makeCredentials(settings, hooks, accounts)
    const health = new Health(supervisor.clock)
    const stopping = Latch.makeUnsafe()

    const levels = (): Omit<PoolStats, "totals"> => {
      const { open, busy, idle, waiting } = sessions.map.stats
      return { open, busy, idle, waiting: waiting + callPermits.waiting }
    }
    const onChange = (): void => {
      telemetry.levels(levels())
      membership?.onChange()
    }

    const basics = { settings, supervisor, timers, warn, hooks, accounts, credentials }
    const sessionForHook: SessionKinds["forHook"] = (connection, context) => kinds.forHook(connection, context)
    const sessions: Sessions = yield* makeSessions({
      ...basics,
      telemetry,
      health,
      places,
      opens,
      onChange,
      sessionForHook
    })
    const { map, dropLost, keepsDying } = sessions
    const waitingForSession = (): number => map.stats.waiting
    const onAdmitted = telemetry.waited
    const callPermits: CallPermits = new CallPermits({
      ...basics,
      permits,
      sharedPermits,
      waitingForSession,
      onChange,
      onAdmitted
    })
    const identify = makeIdentify(basics)
    const borrow = makeBorrow(settings, map, sessions.open)
    const followTask = makeFollowTask({
      ...basics,
      runCall: (source, operation, options) => runCall(source, operation, options),
      retain: ({ slot }) => map.retain(slot)
    })
    const send = makeSend(settings, warn, lists, followTask)
    const steps = { identify, borrow, callPermits, send, lists, health, onCalled: telemetry.called }
    const runCall: RunCall = makeRunCall(steps, { ...basics, identify, keepsDying, dropLost, stopping })
    const kinds: SessionKinds = makeSessionKinds({ ...basics, runCall, dropLost })

    yield* Effect.addFinalizer(() => Effect.sync(() => timers.end()))
    yield* Effect.addFinalizer(() => Effect.all([sessions.shutdown, stopping.open], { concurrency: "unbounded" }))

    const service: PoolService = {
      session: (identity) => makeSession(settings.name, kinds.handle(identity)),
      lease: (identity) => Effect.map(kinds.lease(identity), (calls) => makeSession(settings.name, calls)),
      ...sessions.logout,
      stats: Effect.sync(() => ({ ...levels(), totals: { ...telemetry.totals } })),
      sessions: Effect.sync(() => map.slots.map(snapshotOf)),
      health: Effect.sync(() => health.current),
      events: telemetry.events
    }
    return { service, handle: kinds.handle, lease: kinds.lease, map, health }
  },
  inOrderedScope,
  // A pool may be made inside a workflow, but its own calls, such as those of `onOpen`, belong to none.
  Effect.updateContext((services: Context.Context<Scope.Scope>) => Context.omit(Workflows)(services))
)

export const makePool = (options: unknown): Effect.Effect<PoolService, InvalidConfig, Scope.Scope> =>
  readSettings(options).pipe(
    Effect.flatMap((settings) => assemblePool(settings, makeLimits(settings))),
    Effect.map(({ service }) => service)
  )
