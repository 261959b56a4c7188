/**
 * Keeps the process under its limit on open files. Every pool and host in it shares that limit with the rest of the
 * program, so the state here is the process's, and descriptors are counted by asking the system. Only Linux tells.
 */
import { readdirSync, readFileSync } from "node:fs"
import { Effect, Result, type Scope } from "effect"
import { Supervisor } from "./supervisor.ts"

/** A socket that can be closed at no cost to any call or session. */
export interface Spare {
  /** Epoch milliseconds. */
  readonly usedAt: number
  close(): void
}

interface SocketOwner {
  /** How many of its sockets are connecting, and so may have no descriptor yet. */
  connecting(): number
  /** Its sockets that wait for a next request. */
  idle(): ReadonlyArray<Spare>
}

/** The part of the limit that is kept free for the rest of the program. */
const RESERVE = 1 / 8
/** Descriptors are counted each time that this part of the limit has been opened, so a count costs each socket little. */
const COUNT_EVERY = 1 / 32
/** A socket that was used this recently is likely to be used again, and a count this recent is still good. */
const RECENT = 1000

const readLimit = (): number => {
  const limits = Result.try(() => readFileSync("/proc/self/limits", "latin1"))
  return Number(/^Max open files +(\d+)/m.exec(Result.getOrElse(limits, () => ""))?.[1] ?? Infinity)
}

const byAge = (a: Spare, b: Spare): number => a.usedAt - b.usedAt

class Descriptors {
  /** The streams that are held open for notifications. Whoever adds one also removes it. */
  readonly streams = new Set<Spare>()
  private readonly owners = new Map<SocketOwner, Supervisor>()
  private limit: number | undefined
  private opensSinceCount = 0
  private countedAt = -Infinity
  /** Set when the reserve is touched, and until twice the reserve is free. */
  private isShort = false
  private hasWarned = false

  /** Offers the idle sockets of `owner` until the scope closes. */
  join(owner: SocketOwner): Effect.Effect<void, never, Scope.Scope> {
    return Effect.flatMap(Supervisor.make("descriptors"), (supervisor) => {
      this.limit ??= readLimit()
      this.owners.set(owner, supervisor)
      return Effect.addFinalizer(() => Effect.sync(() => this.owners.delete(owner)))
    })
  }

  /** To be called for each new socket. It may close spare ones. */
  noteOpen(now: number): void {
    const { limit = Infinity } = this
    if (++this.opensSinceCount >= limit * COUNT_EVERY) this.balance(limit, now)
  }

  /** Whether a stream that is not needed at once may be opened. */
  hasRoom(now: number): boolean {
    if (this.isShort && this.limit && Math.abs(now - this.countedAt) >= RECENT) this.balance(this.limit, now)
    return !this.isShort
  }

  private balance(limit: number, now: number): void {
    this.opensSinceCount = 0
    this.countedAt = now
    const reserve = Math.ceil(limit * RESERVE)
    const free = limit - this.count(limit)
    if (free >= 2 * reserve) this.isShort = false
    if (free >= reserve) return
    this.isShort = true
    this.warnOnce(limit)
    for (const spare of this.cheapestFirst(now).slice(0, reserve - free)) spare.close()
  }

  private count(limit: number): number {
    // Reading the folder takes a descriptor too, so it fails when none is left.
    const listed = Result.try(() => readdirSync("/proc/self/fd").length)
    const open = Result.getOrElse(listed, () => limit)
    return [...this.owners.keys()].reduce((sum, owner) => sum + owner.connecting(), open)
  }

  private cheapestFirst(now: number): ReadonlyArray<Spare> {
    const idle = [...this.owners.keys()].flatMap((owner) => owner.idle()).sort(byAge)
    const isRecent = ({ usedAt }: Spare): boolean => now - usedAt < RECENT
    return [...idle.filter((each) => !isRecent(each)), ...[...this.streams].sort(byAge), ...idle.filter(isRecent)]
  }

  private warnOnce(limit: number): void {
    const [supervisor] = this.owners.values()
    if (this.hasWarned || !supervisor) return
    this.hasWarned = true
    const message = `mcp-sessions: the process is near its limit of ${limit} open files. Idle sockets and streams for notifications are closed to make room. Raise the limit (ulimit -n), or lower capacity.`
    supervisor.fork("warning", Effect.logWarning(message))
  }
}

export const descriptors = new Descriptors()
