/** Keeps what the status page shows of the recent past, in bounded memory. */

import { type Clock, Predicate } from "effect"
import type { HubEvent } from "../hub/HubService.ts"
import { namesOf, splitName } from "../hub/internal/names.ts"
import type { Params } from "../protocol/messages.ts"
import { excerpt } from "../transport/internal/secrets.ts"
import type { Counts, ServerStatus, Status, StatusEvent } from "./status.ts"

const STEP = 10_000
const STEPS = 60
const MAX_EVENTS = 100
const MAX_TOOLS = 1000

const NOTHING: Counts = { calls: 0, heals: 0, failures: 0 }

type Tally = Record<keyof Counts, number>

const SENTENCES: Readonly<Record<Exclude<HubEvent["reason"], "lost">, string>> = {
  fresh: "A session was opened.",
  stored: "A stored session was resumed.",
  attached: "A session was attached.",
  forgotten: "The server has forgotten a session.",
  exit: "The server's process has exited.",
  disconnected: "A session's connection was lost.",
  revision: "The server has changed its revision of the protocol.",
  idle: "A session was closed after --idle.",
  capacity: "An idle session gave way to a newcomer.",
  lifetime: "A session was closed for its age.",
  invalidated: "A session was closed.",
  closed: "A session was closed with its client's.",
  released: "A session was closed.",
  shutdown: "A session was closed at shutdown or by a reload."
}

const describeTool = (tool: unknown): NonNullable<ServerStatus["tools"]> => {
  if (!Predicate.isObject(tool) || !Predicate.isString(tool.name)) return []
  const { name, description } = tool
  return [{ name: excerpt(name, 200), ...(Predicate.isString(description) && { description: excerpt(description) }) }]
}

export class Monitor {
  private readonly clock: Clock.Clock
  private readonly totals: Tally = { ...NOTHING }
  /** By the time at which each began. */
  private readonly steps = new Map<number, Tally>()
  private readonly events: Array<StatusEvent> = []
  private readonly servers = new Map<string, Pick<ServerStatus, "lastError" | "tools">>()

  constructor(clock: Clock.Clock) {
    this.clock = clock
  }

  get report(): Pick<Status, "totals" | "history" | "events"> {
    const latest = this.currentStep
    const steps = Array.from({ length: STEPS }, (_, index) => {
      const at = latest - (STEPS - 1 - index) * STEP
      return { at, ...(this.steps.get(at) ?? NOTHING) }
    })
    return { totals: { ...this.totals }, history: { stepMillis: STEP, steps }, events: this.events.toReversed() }
  }

  of(server: string): Pick<ServerStatus, "lastError" | "tools"> {
    return this.servers.get(server) ?? {}
  }

  count(what: keyof Counts): void {
    const at = this.currentStep
    const step = this.steps.get(at) ?? { ...NOTHING }
    step[what]++
    this.totals[what]++
    this.steps.set(at, step)
    if (this.steps.size > STEPS) this.steps.delete(this.steps.keys().next().value as number)
  }

  /** An event that repeats the last one is only counted, so that a burst does not push out all others. */
  note(type: StatusEvent["type"], server: string | undefined, message: string): void {
    const { events, clock } = this
    const last = events.at(-1)
    const isRepeat = last?.type === type && last.server === server && last.message === message
    const count = isRepeat ? { times: (events.pop()?.times ?? 1) + 1 } : {}
    events.push({
      at: clock.currentTimeMillisUnsafe(),
      type,
      ...(server !== undefined && { server }),
      message,
      ...count
    })
    if (events.length > MAX_EVENTS) events.shift()
  }

  noteSession({ type, reason, server }: HubEvent): void {
    // The loss itself has had its event.
    if (reason !== "lost") this.note(type, server, SENTENCES[reason])
  }

  /** `what` names the request. */
  noteFailure(server: string | undefined, tag: string, message: string, what: string): void {
    this.count("failures")
    this.note("failed", server, `${what} failed: ${message}`)
    const lastError = { at: this.clock.currentTimeMillisUnsafe(), tag, message }
    if (server !== undefined) this.servers.set(server, { ...this.of(server), lastError })
  }

  noteTools(server: string, listed: ReadonlyArray<unknown>, isNextPage: boolean): void {
    const earlier = (isNextPage && this.of(server).tools) || []
    const tools = [...earlier, ...listed.slice(0, MAX_TOOLS).flatMap(describeTool)].slice(0, MAX_TOOLS)
    this.servers.set(server, { ...this.of(server), tools })
  }

  noteMergedTools(servers: ReadonlyArray<string>, listed: ReadonlyArray<Params>): void {
    const byPrefix = new Map<string, Array<Params>>()
    for (const tool of listed) {
      const [prefix = "", name] = splitName(String(tool.name)) ?? []
      const own = byPrefix.get(prefix) ?? []
      own.push({ name, description: tool.description })
      byPrefix.set(prefix, own)
    }
    for (const server of servers) {
      const own = byPrefix.get(namesOf(server).prefix)
      if (own) this.noteTools(server, own, false)
    }
  }

  /** `servers` are all that there are now. */
  noteReload(servers: ReadonlyArray<string>): void {
    this.note("reloaded", undefined, `The config file was read again. Its servers: ${servers.length}.`)
    for (const name of this.servers.keys()) if (!servers.includes(name)) this.servers.delete(name)
  }

  private get currentStep(): number {
    return Math.floor(this.clock.currentTimeMillisUnsafe() / STEP) * STEP
  }
}
