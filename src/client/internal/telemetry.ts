/** A pool's metrics and events. */
import { type Context, Effect, type Scope, type Stream } from "effect"
import { makeEventFeed } from "../../core/internal/eventFeed.ts"
import { metricsOf } from "../../core/internal/metrics.ts"
import { methodLabel } from "../../protocol/spans.ts"
import type { PoolEvent, PoolStats } from "../PoolService.ts"

const SECONDS = [0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300]

export interface Telemetry {
  readonly events: Stream.Stream<PoolEvent>
  readonly totals: PoolStats["totals"]
  readonly publish: (event: PoolEvent) => void
  readonly openFailed: (tag: string) => void
  readonly levels: (stats: Omit<PoolStats, "totals">) => void
  readonly waited: (millis: number) => void
  readonly called: (method: string, outcome: string, millis: number) => void
}

export const makeTelemetry = Effect.fnUntraced(function* (
  name: string,
  context: Context.Context<never>,
  onEvent?: (event: PoolEvent) => void
): Effect.fn.Return<Telemetry, never, Scope.Scope> {
  const feed = yield* makeEventFeed<PoolEvent>()
  const totals = { opened: 0, resumed: 0, lost: 0, closed: 0 }
  const { counter, gauge, seconds, calls } = metricsOf("pool", { pool: name }, context)
  const opens = counter("opens_total", "Sessions opened or resumed", "reason")
  const counters = {
    opened: opens,
    resumed: opens,
    lost: counter("losses_total", "Sessions that the server lost", "reason"),
    closed: counter("closes_total", "Sessions closed or evicted", "reason")
  }
  const showBusy = gauge("sessions", "Open sessions", { state: "busy" })
  const showIdle = gauge("sessions", "Open sessions", { state: "idle" })
  const showWaiting = gauge("waiting", "Callers that wait for a session or a permit")
  const recordWait = seconds("wait_seconds", "Waits of 1 ms or more for a session or a permit", SECONDS)
  const recordCall = calls("Calls, with their waits and repeats", SECONDS)
  return {
    events: feed.stream,
    totals,
    publish: (event) => {
      totals[event.type]++
      counters[event.type](event.reason)
      feed.publish(event)
      onEvent?.(event)
    },
    openFailed: counter("open_failures_total", "Opens that failed", "reason"),
    levels: ({ busy, idle, waiting }) => {
      showBusy(busy)
      showIdle(idle)
      showWaiting(waiting)
    },
    waited: (millis) => millis >= 1 && recordWait(millis),
    called: (method, outcome, millis) => recordCall(methodLabel(method))(outcome)(millis)
  }
})
