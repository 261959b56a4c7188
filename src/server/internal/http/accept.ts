import type { RoundTrip } from "./roundTrip.ts"

/** The forms of response that a client takes. */
export type Accepted = "both" | "json" | "stream" | "neither"

const USUAL = "application/json, text/event-stream"

/** Of the ranges that match a type, the narrowest decides, and refuses the type by a weight of zero. */
const takes = (ranges: ReadonlyArray<string>, type: string, subtype: string): boolean => {
  const range = [`${type}/${subtype}`, `${type}/*`, "*/*"]
    .map((name) => ranges.find((range) => range.split(";", 1)[0] === name))
    .find((range) => range !== undefined)
  return range !== undefined && !/;q=0(\.0*)?(;|$)/.test(range)
}

/** A request without `Accept` takes anything. */
export const acceptedBy = ({ headers: { accept } }: RoundTrip): Accepted => {
  if (!accept || accept === USUAL) return "both"
  const ranges = accept.toLowerCase().replace(/\s/g, "").split(",")
  const takesStream = takes(ranges, "text", "event-stream")
  if (takes(ranges, "application", "json")) return takesStream ? "both" : "json"
  return takesStream ? "stream" : "neither"
}
