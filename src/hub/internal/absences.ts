/**
 * Keeps one server that is down or slow from holding up merged lists. A list that is late goes on in the background,
 * and is tried again if it fails. Until it succeeds the server is absent for that identity, and is not waited for.
 */
import { Effect, Exit, Fiber } from "effect"
import type { Identity } from "../../client/Identity.ts"
import type { ListOperation } from "../../client/internal/call/model.ts"
import type { PoolHealth } from "../../client/PoolService.ts"
import { PoolClosed } from "../../core/Errors.ts"
import { backoff } from "../../core/internal/backoff.ts"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { Timers } from "../../core/internal/timers.ts"
import type { Params } from "../../protocol/messages.ts"
import { type SessionError, Unavailable } from "../../transport/Failures.ts"

const MAX_ABSENCES = 10_000

/** The pause before a server that has failed this many times is tried again. */
export const retryPause = (failures: number): number => backoff(failures, 15_000, 1000)

/** Whether a later try may succeed with the same credentials and arguments. */
export const isTransientFailure = ({ _tag }: SessionError): boolean =>
  _tag === "Unavailable" || _tag === "OutcomeUnknown" || _tag === "SessionTerminated" || _tag === "PoolExhausted"

type Items = Array<Params>

export interface WantedList {
  readonly identity: Identity
  readonly operation: ListOperation
  /** With the services of its caller. */
  readonly list: Effect.Effect<Items, SessionError>
}

interface Absence extends WantedList {
  readonly id: string
  /** It failed in time, so the next list may as well try for itself. */
  readonly wasQuick: boolean
  error: SessionError
  /** When a list last left it out. */
  wantedAt: number
  /** The try that is running. */
  fiber: Fiber.Fiber<Items, SessionError> | undefined
}

/** A list for which its caller still waits. */
interface Awaited {
  readonly identity: Identity
  readonly fiber: Fiber.Fiber<Items, SessionError>
  isForgotten: boolean
}

export interface AbsencesParts {
  readonly poolName: string
  readonly supervisor: Supervisor
  readonly timers: Timers
  /** For how long after an identity's last list it is tried again. */
  readonly persistence: number
  readonly health: () => PoolHealth
  readonly hasSession: (identity: Identity) => boolean
  /** Whether the identity reads the merged notifications, and so still waits to hear of the server. */
  readonly isListening: (identity: Identity) => boolean
  readonly onBack: (wanted: WantedList) => void
}

const identityKeyOf = ({ principal, conversation }: Identity): string => JSON.stringify([principal, conversation])

/** Without principals, only conversations tell users apart. */
const userKeyOf = ({ principal, conversation }: Identity): string =>
  JSON.stringify(principal === undefined ? [null, conversation] : [principal])

export class Absences {
  private readonly parts: AbsencesParts
  /** By identity and method. The one that was tried longest ago comes first. */
  private readonly absent = new Map<string, Absence>()
  /** The identities whose list was late since the server last answered one, from `identityKeyOf` to `userKeyOf`. */
  private readonly late = new Map<string, string>()
  private readonly awaited = new Set<Awaited>()
  private retrying: Fiber.Fiber<void> | undefined

  constructor(parts: AbsencesParts) {
    this.parts = parts
  }

  /** The items, if they come within `patience` and the server is not absent. */
  list(wanted: WantedList, patience: number): Effect.Effect<Items, SessionError> {
    const { supervisor, timers } = this.parts
    const id = identityKeyOf(wanted.identity) + wanted.operation.method
    return Effect.uninterruptibleMask((restore) => {
      const known = this.absent.get(id)
      if (known && (known.fiber || !known.wasQuick)) {
        known.wantedAt = timers.now()
        return Effect.fail(known.error)
      }
      const fiber = supervisor.forkForCaller("list", wanted.list)
      const wait = fiber.pollUnsafe() || this.isExpectedLate(wanted.identity) ? 0 : patience
      const waited = timers.limit<unknown, never>(Fiber.await(fiber), wait, () => Effect.void)
      const awaited: Awaited = { identity: wanted.identity, fiber, isForgotten: false }
      this.awaited.add(awaited)
      return Effect.flatMap(Effect.exit(restore(waited)), (exit) => {
        this.awaited.delete(awaited)
        if (Exit.isFailure(exit)) return Effect.andThen(Fiber.interrupt(fiber), Effect.failCause(exit.cause))
        return awaited.isForgotten ? this.abandon(fiber) : this.conclude({ ...wanted, id }, fiber, patience)
      })
    })
  }

  /** Ends the tries for the identities that match. Otherwise one could open a session after a logout. */
  forget(matches: (identity: Identity) => boolean): void {
    for (const absence of [...this.absent.values()]) if (matches(absence.identity)) this.remove(absence)
    for (const awaited of [...this.awaited].filter(({ identity }) => matches(identity))) {
      awaited.isForgotten = true
      // One that has a session drains with it.
      if (!this.parts.hasSession(awaited.identity)) awaited.fiber.interruptUnsafe()
    }
  }

  private isExpectedLate(identity: Identity): boolean {
    return (this.late.has(identityKeyOf(identity)) || this.isLateForAll()) && !this.parts.hasSession(identity)
  }

  /** A server that is up counts as late for all only once two users have found it so, since it may be slow for one user alone. */
  private isLateForAll(): boolean {
    const [first] = this.late.values()
    if (first === undefined) return false
    if (this.parts.health().status === "down") return true
    for (const user of this.late.values()) if (user !== first) return true
    return false
  }

  /** The end of a list that was forgotten while its caller waited. It does not go on, and is not tried again. */
  private abandon(fiber: Fiber.Fiber<Items, SessionError>): Effect.Effect<Items, SessionError> {
    const exit = fiber.pollUnsafe()
    if (exit && !Exit.hasInterrupts(exit)) return exit
    fiber.interruptUnsafe()
    const message = `${this.parts.poolName}: a logout or a reload ended the wait for its list.`
    return Effect.fail(new PoolClosed({ reason: "closed", message }))
  }

  private conclude(
    wanted: WantedList & { readonly id: string },
    fiber: Fiber.Fiber<Items, SessionError>,
    patience: number
  ): Effect.Effect<Items, SessionError> {
    const exit = fiber.pollUnsafe()
    const error = exit ? Exit.findErrorOption(exit).valueOrUndefined : this.lateError(patience)
    const earlier = this.absent.get(wanted.id)
    if (earlier) this.remove(earlier)
    if (exit && Exit.isSuccess(exit)) this.late.clear()
    if (!error || !isTransientFailure(error)) return exit as Exit.Exit<Items, SessionError>
    const absence = { ...wanted, error, wasQuick: exit !== undefined, wantedAt: this.parts.timers.now(), fiber }
    const [oldest] = this.absent.size >= MAX_ABSENCES ? this.absent.values() : []
    if (oldest) this.remove(oldest)
    this.absent.set(wanted.id, absence)
    if (!exit) this.late.set(identityKeyOf(wanted.identity), userKeyOf(wanted.identity))
    fiber.addObserver((ended) => this.onTried(absence, ended))
    return Effect.fail(error)
  }

  private lateError(patience: number): SessionError {
    const { error } = this.parts.health()
    // Any other failure may have been another user's own.
    if (error?._tag === "Unavailable" && error.reason === "connect") return error
    const message = `${this.parts.poolName}: it is taking over ${patience} ms to list (listTimeout), and joins when it is ready.`
    return new Unavailable({ reason: "timeout", message })
  }

  private onTried(absence: Absence, exit: Exit.Exit<Items, SessionError>): void {
    if (this.absent.get(absence.id) !== absence) return
    absence.fiber = undefined
    const error = Exit.findErrorOption(exit).valueOrUndefined
    if (error && isTransientFailure(error)) {
      absence.error = error
      this.retrying ??= this.parts.supervisor.loop("list retries", this.retry())
      return
    }
    // After a success, the others who wait are told too, and open their sessions only if they list again.
    const back = Exit.isSuccess(exit) ? [...this.absent.values()].filter(({ fiber }) => !fiber) : []
    if (Exit.isSuccess(exit)) this.late.clear()
    for (const each of [absence, ...back]) this.remove(each)
    back.forEach(this.parts.onBack)
  }

  /** One try at a time, however many identities miss the server. `remove` ends it with the last absence. */
  private retry(): Effect.Effect<void> {
    const { supervisor, timers, persistence, isListening } = this.parts
    const isWanted = ({ wantedAt, identity }: Absence): boolean =>
      timers.now() - wantedAt < persistence || isListening(identity)
    return Effect.gen({ self: this }, function* () {
      for (let failures = 1; this.absent.size > 0; failures++) {
        yield* Effect.sleep(retryPause(failures))
        const waiting = [...this.absent.values()].filter(({ fiber }) => !fiber)
        for (const absence of waiting) if (!isWanted(absence)) this.remove(absence)
        const next = waiting.find(isWanted)
        if (!next) continue
        this.absent.delete(next.id)
        this.absent.set(next.id, next)
        const fiber = supervisor.fork("list", next.list)
        next.fiber = fiber
        fiber.addObserver((exit) => this.onTried(next, exit))
        yield* Fiber.await(fiber)
      }
    })
  }

  private remove(absence: Absence): void {
    if (!this.absent.delete(absence.id)) return
    this.late.delete(identityKeyOf(absence.identity))
    absence.fiber?.interruptUnsafe()
    if (this.absent.size > 0) return
    this.retrying?.interruptUnsafe()
    this.retrying = undefined
  }
}
