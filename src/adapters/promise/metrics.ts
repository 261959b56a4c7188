import { Context, Metric } from "effect"
import { toPrometheus } from "../internal/prometheus.ts"

/**
 * The metrics of every pool and host in this process, in Prometheus's text format.
 *
 * ```ts
 * import { createServer } from "node:http"
 * import { metrics } from "mcp-sessions/promise"
 *
 * createServer((_, response) => response.end(metrics())).listen(9464, "127.0.0.1")
 * ```
 */
export const metrics = (): string => toPrometheus(Metric.snapshotUnsafe(Context.empty()))
