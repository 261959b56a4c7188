import { Context } from "effect"
import * as PrometheusMetrics from "effect/observability/PrometheusMetrics"

/** The metrics of every pool and host in this process, in Prometheus's text format. */
export const metrics = (): string => PrometheusMetrics.formatUnsafe(Context.empty())
