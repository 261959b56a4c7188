/** What a pool tells the outside: metrics, events and warnings. Labels take a bounded set of values. */
import { type Cause, Effect, Metric, Queue, Stream } from "effect"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { SessionPool } from "../SessionPool.ts"

export const READER_BUFFER = 1024

const SECONDS = [0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300]

const METHODS: ReadonlySet<string> = new Set([
  "tools/call",
  "tools/list",
  "resources/list",
  "resources/templates/list",
  "resources/read",
  "prompts/list",
  "prompts/get",
  "completion/complete",
  "ping"
])

const COUNTERS = {
  opened: ["opens_total", "Sessions opened or resumed"],
  resumed: ["opens_total", "Sessions opened or resumed"],
  lost: ["losses_total", "Sessions that the server lost"],
  closed: ["closes_total", "Sessions closed or evicted"],
  failed: ["open_failures_total", "Opens that failed"]
} as const

/** Repeats of a warning within this time of each other are one episode. */
const EPISODE = 60_000

interface Levels {
  readonly busy: number
  readonly idle: number
  readonly waiting: number
}

export class Telemetry {
  readonly totals = { opened: 0, resumed: 0, lost: 0, closed: 0 }
  private readonly name: string
  private readonly supervisor: Supervisor
  private readonly gauges: Record<keyof Levels, Metric.Gauge<number>>
  private readonly levels = { busy: 0, idle: 0, waiting: 0 }
  private readonly waits: Metric.Histogram<number>
  private readonly calls = new Map<string, Map<string, Metric.Histogram<number>>>()
  private readonly counters = new Map<string, Metric.Counter<number>>()
  private readonly readers = new Set<Queue.Queue<SessionPool.Event, Cause.Done>>()
  private readonly episodes = new Map<string, number>()
  private ended = false

  constructor(name: string, supervisor: Supervisor) {
    this.name = name
    this.supervisor = supervisor
    const sessions = (state: string): Metric.Gauge<number> =>
      Metric.gauge("mcp_sessions_pool_sessions", this.describe("Open sessions", { state }))
    this.gauges = {
      busy: sessions("busy"),
      idle: sessions("idle"),
      waiting: Metric.gauge("mcp_sessions_pool_waiting", this.describe("Callers that wait for a session or a permit"))
    }
    for (const gauge of Object.values(this.gauges)) gauge.modifyUnsafe(0, supervisor.context)
    this.waits = this.histogram("wait_seconds", "Waits of 1 ms or more for a session or a permit")
  }

  readonly events: Stream.Stream<SessionPool.Event> = Stream.callback(
    (queue) =>
      this.ended
        ? Queue.end(queue)
        : Effect.acquireRelease(
            Effect.sync(() => this.readers.add(queue)),
            () => Effect.sync(() => this.readers.delete(queue))
          ),
    { bufferSize: READER_BUFFER, strategy: "sliding" }
  )

  end(): void {
    this.ended = true
    for (const queue of this.readers) Queue.endUnsafe(queue)
  }

  emit(event: SessionPool.Event): void {
    this.totals[event.type]++
    this.count(event.type, event.reason)
    for (const queue of this.readers) Queue.offerUnsafe(queue, event)
  }

  count(counter: keyof typeof COUNTERS, reason: string): void {
    const [name, description] = COUNTERS[counter]
    const key = `${name} ${reason}`
    const metric =
      this.counters.get(key) ??
      Metric.counter(`mcp_sessions_pool_${name}`, { ...this.describe(description, { reason }), incremental: true })
    this.counters.set(key, metric)
    metric.updateUnsafe(1, this.supervisor.context)
  }

  /** Gauges move by differences, so that pools of one name add up. */
  level(name: keyof Levels, value: number): void {
    const change = value - this.levels[name]
    if (change === 0) return
    this.levels[name] = value
    this.gauges[name].modifyUnsafe(change, this.supervisor.context)
  }

  waited(millis: number): void {
    if (millis >= 1) this.waits.updateUnsafe(millis / 1000, this.supervisor.context)
  }

  called(given: string, outcome: string, millis: number): void {
    const method = METHODS.has(given) ? given : "other"
    const byOutcome = this.calls.get(method) ?? new Map<string, Metric.Histogram<number>>()
    let metric = byOutcome.get(outcome)
    if (!metric) {
      metric = this.histogram("call_seconds", "Calls, with their waits and repeats", { method, outcome })
      this.calls.set(method, byOutcome.set(outcome, metric))
    }
    metric.updateUnsafe(millis / 1000, this.supervisor.context)
  }

  /** Logs the first warning of an episode on this topic. */
  warn(topic: string, message: string, quiet: number = EPISODE): void {
    const now = this.supervisor.clock.currentTimeMillisUnsafe()
    const last = this.episodes.get(topic)
    this.episodes.set(topic, now)
    if (last === undefined || now - last > quiet) this.supervisor.fork("session", Effect.logWarning(message))
  }

  private describe(description: string, labels?: Record<string, string>) {
    return { description, attributes: { pool: this.name, ...labels } }
  }

  private histogram(name: string, description: string, labels?: Record<string, string>): Metric.Histogram<number> {
    return Metric.histogram(`mcp_sessions_pool_${name}`, { ...this.describe(description, labels), boundaries: SECONDS })
  }
}
