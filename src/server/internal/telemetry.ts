import type { JSONRPCRequest, JSONRPCResponse } from "@modelcontextprotocol/server"
import { Context, Effect, Exit, Option, Predicate, References, type Scope, type Stream, Tracer } from "effect"
import * as Headers from "effect/http/Headers"
import * as HttpTraceContext from "effect/http/HttpTraceContext"
import type { StoreError } from "../../core/Errors.ts"
import { makeEventFeed } from "../../core/internal/eventFeed.ts"
import type { CloseReason, Stats } from "../../core/internal/lease/leases.ts"
import { metricsOf } from "../../core/internal/metrics.ts"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import { makeWarn } from "../../core/internal/warnings.ts"
import { clip, describeSpan, methodLabel } from "../../protocol/spans.ts"
import type { Conversation } from "../Conversations.ts"
import type { HostEvent } from "../Events.ts"
import type { Measurement } from "./backend/requestTable.ts"
import type { StoredRecord } from "./records/storedRecord.ts"

/** A host's events, totals, metrics and spans. Every label comes from a fixed set, never from a client. */
export interface Telemetry {
  readonly events: Stream.Stream<HostEvent>
  readonly totals: Readonly<Record<"opened" | "closed" | "created" | "deleted", number>>
  readonly occupancy: (stats: Stats) => void
  readonly opened: (record: StoredRecord, resumed: boolean) => void
  readonly closed: (record: StoredRecord, reason: CloseReason) => void
  readonly conversation: (type: "created" | "deleted", conversation: Omit<Conversation, "data">) => void
  readonly refused: (status: number) => void
  readonly measure: (request: JSONRPCRequest, isHttp: boolean) => Measurement
  /** Logs once for each episode on a topic. */
  readonly warn: (topic: string, message: string) => void
  readonly storeFailed: (error: StoreError) => void
}

const BOUNDARIES = [0.005, 0.02, 0.1, 0.5, 2, 10, 60, 300]

const parentOf = ({ params }: JSONRPCRequest): Option.Option<Tracer.AnySpan> => {
  const traceparent = params?._meta?.traceparent
  return Predicate.isString(traceparent) && clip(traceparent) === traceparent
    ? HttpTraceContext.w3c(Headers.fromRecordUnsafe({ traceparent }))
    : Option.none()
}

const startSpan = ({ context, clock }: Supervisor, request: JSONRPCRequest, isHttp: boolean): Tracer.Span => {
  const { name, attributes } = describeSpan(request.method, request.params)
  const parent = parentOf(request)
  const span = Context.get(context, Tracer.Tracer).span({
    name,
    kind: "server",
    parent,
    root: Option.isNone(parent),
    sampled: Option.isNone(parent) || parent.value.sampled,
    annotations: Context.empty(),
    links: [],
    startTime: clock.currentTimeNanosUnsafe()
  })
  for (const key in attributes) span.attribute(key, attributes[key])
  span.attribute("jsonrpc.request.id", clip(String(request.id)))
  if (isHttp) span.attribute("network.protocol.name", "http")
  return span
}

const outcomeOf = (response: JSONRPCResponse | undefined): "ok" | "tool_error" | "error" | "cancelled" => {
  if (!response) return "cancelled"
  if ("error" in response) return "error"
  return response.result?.isError === true ? "tool_error" : "ok"
}

/** Stateless requests and `multiTurn` conversations are no sessions to an operator. */
const isSession = ({ policy: { kind } }: StoredRecord): boolean => kind === "session" || kind === "transport"

const about = ({ value }: StoredRecord): Pick<HostEvent, "principal" | "conversation"> => ({
  principal: value.principal,
  conversation: value.conversation?.id
})

export const makeTelemetry = Effect.fnUntraced(function* (
  name: string,
  supervisor: Supervisor
): Effect.fn.Return<Telemetry, never, Scope.Scope> {
  const { context, clock } = supervisor
  const { publish, stream } = yield* makeEventFeed<HostEvent>()
  const totals = { opened: 0, closed: 0, created: 0, deleted: 0 }
  const metrics = metricsOf("host", { name }, context)
  const opens = metrics.counter("opens_total", "Sessions opened, or resumed from the store", "kind")
  const closes = metrics.counter("closes_total", "Sessions closed or unloaded", "reason")
  const conversations = metrics.counter("conversations_total", "Conversations created and deleted", "event")
  const refusals = metrics.counter("refusals_total", "HTTP requests that the host itself refused", "status")
  const storeFailures = metrics.counter("store_failures_total", "Store operations that failed", "reason")
  const busy = metrics.gauge("sessions", "Sessions in this process", { state: "busy" })
  const idle = metrics.gauge("sessions", "Sessions in this process", { state: "idle" })
  const durations = metrics.calls("Time from a request to its answer", BOUNDARIES)
  const throttled = makeWarn(supervisor)
  const warn: Telemetry["warn"] = (topic, message) => throttled(topic, `${name}: ${message}`)
  const isTracing = Context.get(context, References.TracerEnabled)

  const measure: Telemetry["measure"] = (request, isHttp) => {
    const span = isTracing ? startSpan(supervisor, request, isHttp) : undefined
    const startedAt = clock.monotonicTimeNanosUnsafe()
    const end: Measurement["end"] = (response) => {
      const outcome = outcomeOf(response)
      durations(methodLabel(request.method))(outcome)(Number(clock.monotonicTimeNanosUnsafe() - startedAt) / 1e6)
      const code = response && "error" in response ? String(response.error.code) : undefined
      if (code !== undefined) span?.attribute("rpc.response.status_code", code)
      if (outcome !== "ok") span?.attribute("error.type", code ?? outcome)
      span?.end(clock.currentTimeNanosUnsafe(), outcome === "ok" ? Exit.void : Exit.fail(code ?? outcome))
    }
    return { span, end }
  }

  return {
    events: stream,
    totals,
    occupancy: (stats) => {
      busy(stats.busy)
      idle(stats.idle)
    },
    opened: (record, resumed) => {
      if (!isSession(record)) return
      totals.opened++
      opens(resumed ? "resumed" : "new")
      publish({ type: resumed ? "resumed" : "opened", ...about(record) })
    },
    closed: (record, why) => {
      if (!isSession(record)) return
      const reason = why === "idle" || why === "capacity" || why === "lost" || why === "shutdown" ? why : "closed"
      totals.closed++
      closes(reason)
      publish({ type: "closed", reason, ...about(record) })
    },
    conversation: (type, { id, principal }) => {
      totals[type]++
      conversations(type)
      publish({ type, principal, conversation: id })
    },
    refused: (status) => refusals(String(status)),
    measure,
    warn,
    storeFailed: ({ reason, message }) => {
      storeFailures(reason)
      warn(reason, message)
    }
  }
})
