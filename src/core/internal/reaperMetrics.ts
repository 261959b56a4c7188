import { Metric } from "effect"

export interface ReaperMetrics {
  readonly backlog: Metric.Gauge<number>
  readonly deleted: Metric.Counter<number>
  readonly failures: Record<"delete" | "timeout" | "store" | "unreadable", Metric.Counter<number>>
}

export const metricsOf = (name: string): ReaperMetrics => {
  const counter = (metric: string, description: string, labels?: Record<string, string>): Metric.Counter<number> =>
    Metric.counter(`mcp_sessions_reaper_${metric}`, { description, incremental: true, attributes: { name, ...labels } })
  const failures = (reason: string): Metric.Counter<number> =>
    counter("failures_total", "Failures of the reaper, by where the fault lay", { reason })
  return {
    backlog: Metric.gauge("mcp_sessions_reaper_backlog", {
      description: "Orphans waiting to be deleted",
      attributes: { name }
    }),
    deleted: counter("deleted_total", "Orphans deleted"),
    failures: {
      delete: failures("delete"),
      timeout: failures("timeout"),
      store: failures("store"),
      unreadable: failures("unreadable")
    }
  }
}
