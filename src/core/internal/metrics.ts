import { type Context, Metric } from "effect"

type Labels = Readonly<Record<string, string>>

/** Makes the metrics of one pool, host or reaper. A label's values must come from a fixed set, never from a peer. */
export interface Metrics {
  /** Gives a function that adds one, and takes the value of `label`. */
  readonly counter: (name: string, description: string, label?: string) => (value?: string) => void
  /** Gives a function that sets the level. It moves the gauge by the difference, so that owners of one name add up. */
  readonly gauge: (name: string, description: string, labels?: Labels) => (level: number) => void
  /** Gives a function that records a duration. */
  readonly seconds: (name: string, description: string, boundaries: Array<number>, labels?: Labels) => Recorder
  /** `call_seconds`, by method and outcome. */
  readonly calls: (description: string, boundaries: Array<number>) => (method: string) => (outcome: string) => Recorder
}

type Recorder = (millis: number) => void

const memoize = <A>(make: (label: string) => A): ((label: string) => A) => {
  const made = new Map<string, A>()
  return (label) => made.get(label) ?? (made.set(label, make(label)).get(label) as A)
}

/** The metrics named `mcp_sessions_<subject>_…`, each with the `owner`'s labels. */
export const metricsOf = (subject: string, owner: Labels, context: Context.Context<never>): Metrics => {
  const id = (name: string): string => `mcp_sessions_${subject}_${name}`
  const seconds: Metrics["seconds"] = (name, description, boundaries, labels) => {
    const histogram = Metric.histogram(id(name), { description, boundaries, attributes: { ...owner, ...labels } })
    return (millis) => histogram.updateUnsafe(millis / 1000, context)
  }
  return {
    counter: (name, description, label) => {
      const counterOf = memoize((value) => {
        const attributes = label ? { ...owner, [label]: value } : owner
        return Metric.counter(id(name), { description, attributes, incremental: true })
      })
      return (value = "") => counterOf(value).updateUnsafe(1, context)
    },
    gauge: (name, description, labels) => {
      const gauge = Metric.gauge(id(name), { description, attributes: { ...owner, ...labels } })
      let shown = 0
      gauge.modifyUnsafe(0, context)
      return (level) => {
        if (level !== shown) gauge.modifyUnsafe(level - shown, context)
        shown = level
      }
    },
    seconds,
    calls: (description, boundaries) =>
      memoize((method) => memoize((outcome) => seconds("call_seconds", description, boundaries, { method, outcome })))
  }
}
