import { Context, Metric } from "effect"
import * as PrometheusMetrics from "effect/observability/PrometheusMetrics"
import { metrics } from "mcp-sessions/promise"
import { expect, it } from "vitest"

it("metrics() writes what Effect's formatter does, for every kind of metric and for names that need mending", () => {
  const context = Context.empty()
  expect(metrics()).toBe("")
  const description = 'a "b" \\ c\nd'
  for (const id of ["plain", "9 lives.", ":colon:", "-é--dash__"]) {
    for (const attributes of [undefined, { unit: "s", "0 pool:": description, _a__b_: "" }]) {
      const options = { attributes, description: attributes ? undefined : description }
      Metric.counter(id, options).updateUnsafe(2, context)
      Metric.counter(`${id}big`, { ...options, bigint: true }).updateUnsafe(2n ** 70n, context)
      for (const level of [1.5, Infinity, -Infinity, Number.NaN])
        Metric.gauge(`${id}gauge${level}`, options).updateUnsafe(level, context)
      Metric.frequency(`${id}words`, options).updateUnsafe(description, context)
      Metric.histogram(`${id}spread`, { ...options, boundaries: [0.5, 2, Infinity] }).updateUnsafe(1, context)
      const summary = { ...options, maxAge: "1 hour", maxSize: 10, quantiles: [0.5, 0.9] } as const
      Metric.summary(`${id}summary`, summary).updateUnsafe(3, context)
      Metric.summary(`${id}unused`, summary).valueUnsafe(context)
    }
  }
  expect(metrics()).toContain('plainspread_bucket{le="2"} 1\n')
  expect(metrics()).toBe(PrometheusMetrics.formatUnsafe(context))
})
