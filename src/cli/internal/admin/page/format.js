/** Numbers, times and long texts, as the page words them. */

const DAY = 86_400_000
const UNITS = [
  [2 * DAY, DAY, "days"],
  [7_200_000, 3_600_000, "h"],
  [60_000, 60_000, "min"]
]

const grouped = new Intl.NumberFormat("en")
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 })
const timeOfDay = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" })
const dayOfYear = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" })

/** At most six characters, so that it fits a tile on a phone. */
export const number = (value) => (value < 100_000 ? grouped : compact).format(value)

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`

export const duration = (millis) => {
  const [, size, unit] = UNITS.find(([least]) => millis >= least) ?? [0, 1000, "s"]
  return `${Math.max(0, Math.floor(millis / size))}\u00a0${unit}`
}

/** The time of day in the reader's zone, or the date once that would be ambiguous. */
export const moment = (at, now) => (now - at < DAY ? timeOfDay : dayOfYear).format(at)

/** Cuts `text` at `limit` code units, but not inside a surrogate pair. */
export const shorten = (text, limit) =>
  text.length <= limit ? text : `${text.slice(0, limit).replace(/[\ud800-\udbff]$/, "")}…`
