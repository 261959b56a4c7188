import { Effect, Metric, PubSub, type Scope, Stream } from "effect"
import type { StoreError } from "../../core/Errors.ts"
import type { CloseReason, Stats } from "../../core/internal/lease/leases.ts"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { Conversation } from "../Conversations.ts"
import type { HostEvent } from "../Events.ts"
import type { Tenant } from "./state/tenant.ts"

/** A host's events, totals and metrics. Every label comes from a fixed set, never from a client. */
export interface Telemetry {
  readonly events: Stream.Stream<HostEvent>
  readonly totals: Readonly<Record<"opened" | "closed" | "created" | "deleted", number>>
  readonly occupancy: (stats: Stats) => void
  readonly opened: (tenant: Tenant, resumed: boolean) => void
  readonly closed: (tenant: Tenant, reason: CloseReason) => void
  readonly conversation: (type: "created" | "deleted", conversation: Omit<Conversation, "data">) => void
  readonly refused: (status: number) => void
  readonly called: (method: string, outcome: string, seconds: number) => void
  /** Logs at most once a minute on each topic. */
  readonly warn: (topic: string, message: string) => Effect.Effect<void>
  readonly storeFailed: (error: StoreError) => Effect.Effect<void>
}

const EVENT_BUFFER = 1024
const WARNING_INTERVAL = 60_000
const BOUNDARIES = [0.005, 0.02, 0.1, 0.5, 2, 10, 60, 300]
const METHODS = new Set([
  "initialize",
  "server/discover",
  "ping",
  "tools/list",
  "tools/call",
  "resources/list",
  "resources/templates/list",
  "resources/read",
  "prompts/list",
  "prompts/get",
  "completion/complete"
])

const memoize = <A>(make: (label: string) => A): ((label: string) => A) => {
  const made = new Map<string, A>()
  return (label) => made.get(label) ?? (made.set(label, make(label)).get(label) as A)
}

const isSession = ({ kind }: Tenant): boolean => kind === "session" || kind === "transport"

export const make = Effect.fnUntraced(function* (
  name: string,
  { context, clock }: Supervisor
): Effect.fn.Return<Telemetry, never, Scope.Scope> {
  const events = yield* Effect.acquireRelease(PubSub.sliding<HostEvent>(EVENT_BUFFER), PubSub.shutdown)
  const publish = (event: HostEvent): void => void Effect.runSync(PubSub.publish(events, event))
  const totals = { opened: 0, closed: 0, created: 0, deleted: 0 }

  const counter = (metric: string, label: string, description: string): ((value: string) => void) => {
    const of = memoize((value) =>
      Metric.counter(`mcp_sessions_host_${metric}`, {
        description,
        incremental: true,
        attributes: { name, [label]: value }
      })
    )
    return (value) => of(value).updateUnsafe(1, context)
  }
  const opens = counter("opens_total", "kind", "Sessions opened, or resumed from the store")
  const closes = counter("closes_total", "reason", "Sessions closed or unloaded")
  const conversations = counter("conversations_total", "event", "Conversations created and deleted")
  const refusals = counter("refusals_total", "status", "HTTP requests that the host itself refused")
  const storeFailures = counter("store_failures_total", "reason", "Store operations that failed")
  const sessions = memoize((state) =>
    Metric.gauge("mcp_sessions_host_sessions", { description: "Sessions in this process", attributes: { name, state } })
  )
  const durations = memoize((method) =>
    memoize((outcome) =>
      Metric.histogram("mcp_sessions_host_call_seconds", {
        description: "Time from a request to its answer",
        boundaries: BOUNDARIES,
        attributes: { name, method, outcome }
      })
    )
  )
  // Gauges move by differences, so that hosts which share a name add up.
  let shown = { busy: 0, idle: 0 }
  const warnedAt = new Map<string, number>()
  const warn: Telemetry["warn"] = (topic, message) =>
    Effect.suspend(() => {
      const now = clock.currentTimeMillisUnsafe()
      if (now - (warnedAt.get(topic) ?? -Infinity) < WARNING_INTERVAL) return Effect.void
      warnedAt.set(topic, now)
      return Effect.logWarning(`${name}: ${message}`)
    })
  const about = (tenant: Tenant) => ({ principal: tenant.principal, conversation: tenant.row.record.conversation?.id })

  return {
    events: Stream.fromPubSub(events),
    totals,
    occupancy: (stats) => {
      if (stats.busy !== shown.busy) sessions("busy").modifyUnsafe(stats.busy - shown.busy, context)
      if (stats.idle !== shown.idle) sessions("idle").modifyUnsafe(stats.idle - shown.idle, context)
      shown = stats
    },
    opened: (tenant, resumed) => {
      if (!isSession(tenant)) return
      totals.opened++
      opens(resumed ? "resumed" : "new")
      publish({ type: resumed ? "resumed" : "opened", ...about(tenant) })
    },
    closed: (tenant, why) => {
      if (!isSession(tenant)) return
      const reason = why === "idle" || why === "capacity" || why === "lost" || why === "shutdown" ? why : "closed"
      totals.closed++
      closes(reason)
      publish({ type: "closed", reason, ...about(tenant) })
    },
    conversation: (type, { id, principal }) => {
      totals[type]++
      conversations(type)
      publish({ type, principal, conversation: id })
    },
    refused: (status) => refusals(String(status)),
    called: (method, outcome, seconds) =>
      durations(METHODS.has(method) ? method : "other")(outcome).updateUnsafe(seconds, context),
    warn,
    storeFailed: ({ reason, message }) =>
      Effect.suspend(() => {
        storeFailures(reason)
        return warn(reason, message)
      })
  }
})
