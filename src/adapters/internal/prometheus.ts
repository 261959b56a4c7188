/**
 * Metrics in Prometheus's text format. Effect's `PrometheusMetrics` writes the same, but its module loads Effect's HTTP
 * server, which would add a seventh to the start of every program that uses the Promise API.
 */
import type { Metric } from "effect"

type Snapshot = Metric.Metric.Snapshot
type Label = readonly [name: string, value: string]
type Sample = readonly [suffix: string, value: number | bigint, label?: Label]

/** Effect keeps a metric's unit among its attributes. */
const UNITS = ["unit", "time_unit"]

/** `invalid` finds the characters that a name cannot have, and the place before one that it cannot start with. */
const nameOf = (text: string, invalid: RegExp): string => text.replace(invalid, "_").replace(/_+/g, "_")
const metricName = (id: string): string => nameOf(id, /^(?=[\d:])|[^\w:]/g).replace(/_$/, "")
const labelName = (name: string): string => nameOf(name, /^(?=\d)|\W/g)

const escaped = (text: string, special: RegExp): string => text.replace(special, "\\$&").replaceAll("\n", "\\n")

const samplesOf = ({ type, state }: Snapshot): ReadonlyArray<Sample> => {
  switch (type) {
    case "Counter":
      return [["", state.count]]
    case "Gauge":
      return [["", state.value]]
    case "Frequency":
      return [...state.occurrences].map(([key, count]) => ["", count, ["key", key]])
    case "Histogram": {
      const finite = state.buckets.filter(([bound]) => bound !== Infinity)
      const buckets = finite.map(([bound, count]): Sample => ["_bucket", count, ["le", String(bound)]])
      return [...buckets, ["_bucket", state.count, ["le", "+Inf"]], ["_sum", state.sum], ["_count", state.count]]
    }
    case "Summary": {
      const known = state.quantiles.flatMap(
        ([quantile, value]): Array<Sample> => (value === undefined ? [] : [["", value, ["quantile", String(quantile)]]])
      )
      return [...known, ["_sum", state.sum], ["_count", state.count]]
    }
  }
}

const linesOf = (name: string, metric: Snapshot): ReadonlyArray<string> => {
  const own = Object.entries(metric.attributes ?? {}).filter(([label]) => !UNITS.includes(label))
  return samplesOf(metric).map(([suffix, value, label]) => {
    const labels = (label ? [...own, label] : own).map(
      ([key, text]) => `${labelName(key)}="${escaped(text, /["\\]/g)}"`
    )
    const number = String(value)
      .replace(/^Infinity/, "+Inf")
      .replace("-Infinity", "-Inf")
    return `${name}${suffix}${labels.length > 0 ? `{${labels.join(",")}}` : ""} ${number}\n`
  })
}

const headOf = (name: string, { description, type }: Snapshot): string => {
  const help = description ? `# HELP ${name} ${escaped(description, /\\/g)}\n` : ""
  return `${help}# TYPE ${name} ${type === "Frequency" ? "counter" : type.toLowerCase()}\n`
}

export const toPrometheus = (metrics: ReadonlyArray<Snapshot>): string => {
  const families = new Map<string, string>()
  for (const metric of metrics) {
    const name = metricName(metric.id)
    families.set(name, (families.get(name) ?? headOf(name, metric)) + linesOf(name, metric).join(""))
  }
  return [...families.values()].join("")
}
