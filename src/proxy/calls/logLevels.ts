import { Predicate } from "effect"

/** From the least severe to the most. */
export const LOG_LEVELS: ReadonlyArray<string> = [
  "debug",
  "info",
  "notice",
  "warning",
  "error",
  "critical",
  "alert",
  "emergency"
]

export const isLogLevel = (level: unknown): level is string => Predicate.isString(level) && LOG_LEVELS.includes(level)

/** Whether a client that has asked for `wanted` is to get a message at `level`. */
export const isWanted = (level: unknown, wanted: string | undefined): boolean =>
  !isLogLevel(level) || wanted === undefined || LOG_LEVELS.indexOf(level) >= LOG_LEVELS.indexOf(wanted)
