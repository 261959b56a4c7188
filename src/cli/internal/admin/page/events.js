/** The list of recent events. */
import { h } from "./dom.js"
import { moment, shorten } from "./format.js"

const TONES = { failed: "bad", lost: "warn", healed: "good" }

const isRepeat = (a, b) => a.type === b.type && a.server === b.server && a.message === b.message

/** Joins each run of equal events, so that a burst of failures does not hide what came before it. */
const runsOf = (events) => {
  const runs = []
  for (const event of events) {
    const run = runs.at(-1)
    if (run && isRepeat(run, event)) Object.assign(run, { times: run.times + 1, firstAt: event.at })
    else runs.push({ ...event, times: 1, firstAt: event.at })
  }
  return runs
}

const row = ({ at, firstAt, type, server, message, times }, now) =>
  h(
    "li",
    { key: `${firstAt} ${type} ${server}`, class: "event" },
    h("time", { class: "muted", datetime: new Date(at).toISOString() }, moment(at, now)),
    h(
      "p",
      {},
      h("span", { class: "type", "data-tone": TONES[type] ?? "off" }, type),
      " ",
      server && h("b", { class: "foreign" }, shorten(server, 60)),
      times > 1 && h("span", { key: "times", class: "muted" }, ` · ${times} times`)
    ),
    h("p", { class: "message muted foreign" }, shorten(message, 400))
  )

export const eventRows = ({ events, now }) =>
  events.length === 0
    ? h("li", { class: "empty muted" }, "Nothing yet. Sessions that open, are lost or heal will show here.")
    : runsOf(events).map((run) => row(run, now))
