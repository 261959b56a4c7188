/**
 * Decides the answer to "is it working, and if not, why?": a `tone`, a `headline`, and `reasons`, each a `text` and
 * perhaps the `server` that it is about. A screen reader announces every new headline, so none holds a running count.
 */
import { count, duration, moment, number, shorten } from "./format.js"

const RECENT_MILLIS = 60_000
const MAX_NAMED = 3

const recently = ({ history, now }, member) =>
  history.steps
    .filter(({ at }) => at + history.stepMillis > now - RECENT_MILLIS)
    .reduce((sum, step) => sum + step[member], 0)

const inState = ({ servers }, ...states) => servers.filter(({ state }) => states.includes(state))

const errorsOf = (servers) => [
  ...servers.slice(0, MAX_NAMED).map(({ name, lastError }) => ({ server: name, text: lastError?.message ?? "Down." })),
  ...(servers.length > MAX_NAMED ? [{ text: `And ${number(servers.length - MAX_NAMED)} more, listed below.` }] : [])
]

const draining = ({ isDraining }) =>
  isDraining && {
    tone: "warn",
    headline: "Shutting down",
    reasons: [{ text: "The proxy is finishing the calls in flight, and takes no new ones." }]
  }

const noServer = (status) =>
  inState(status, "up", "down", "unknown").length === 0 && {
    tone: "bad",
    headline: "No server to call",
    reasons: [{ text: "The config file has no entry that can be used." }, ...errorsOf(status.servers)]
  }

const serversDown = (status) => {
  const down = inState(status, "down")
  if (down.length === 0) return false
  const all = inState(status, "up", "down", "unknown").length
  const reasons = errorsOf(down)
  if (down.length < all) {
    return {
      tone: "warn",
      headline: `${down.length} of ${all} servers ${down.length > 1 ? "are" : "is"} down`,
      reasons
    }
  }
  return { tone: "bad", headline: all === 1 ? "The server is down" : "Every server is down", reasons }
}

const full = ({ sessions: { open, waiting, capacity } }) =>
  waiting > 0 &&
  open >= capacity && {
    tone: "warn",
    headline: "Calls are waiting for room",
    reasons: [
      { text: `${count(waiting, "call")} waiting, with ${open} of ${capacity} sessions open. Raise --max-sessions.` }
    ]
  }

const failing = (status) => {
  const failures = recently(status, "failures")
  if (failures === 0) return false
  const latest = status.events.find(({ type }) => type === "failed")
  const isExplained = !latest || inState(status, "down").some(({ name }) => name === latest.server)
  return {
    tone: "warn",
    headline: "Calls have just failed",
    reasons: [
      { text: `${count(failures, "call")} failed in the last minute.` },
      ...(isExplained ? [] : [{ server: latest.server, text: latest.message }])
    ]
  }
}

/** Worst first. The first that applies gives the headline, and all give their reasons. */
const PROBLEMS = [draining, noServer, serversDown, full, failing]

const healthy = (status) => {
  const up = inState(status, "up").length
  const skipped = inState(status, "skipped").length
  const heals = recently(status, "heals")
  const sentences = [
    up === 0 ? "The proxy is running, and no call has reached a server yet." : `${count(up, "server")} up.`,
    up > 0 && "No call failed in the last minute.",
    heals > 0 && `${count(heals, "session")} healed in that time.`,
    skipped > 0 && `${count(skipped, "server")} in the config file skipped.`
  ]
  const reasons = [{ text: sentences.filter(Boolean).join(" ") }]
  return up === 0
    ? { tone: "idle", headline: "Waiting for the first call", reasons }
    : { tone: "good", headline: "Working", reasons }
}

export const verdictOf = (status) => {
  const problems = PROBLEMS.map((check) => check(status)).filter(Boolean)
  if (problems.length === 0) return healthy(status)
  const reasons = problems.flatMap((problem) => problem.reasons)
  return { ...problems[0], reasons: reasons.map((reason) => ({ ...reason, text: shorten(reason.text, 240) })) }
}

/** For a request that brought no status. `heardAt` is when one last did, by the reader's clock. */
export const verdictOfSilence = ({ httpStatus, heardAt, now }) => {
  const stale =
    heardAt === undefined
      ? []
      : [{ text: `What is below is from ${moment(heardAt, now)}, ${duration(now - heardAt)} ago.` }]
  if (httpStatus === 401) {
    const reasons = [{ text: "Reload the page, and give the token as the password." }, ...stale]
    return { tone: "bad", headline: "The proxy wants another token", reasons }
  }
  const cause = httpStatus ? `Its address answers with HTTP ${httpStatus}.` : "It has stopped, or cannot be reached."
  return {
    tone: "bad",
    headline: "The proxy is gone",
    reasons: [{ text: `${cause} This page keeps trying.` }, ...stale]
  }
}
