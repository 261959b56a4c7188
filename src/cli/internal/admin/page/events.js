/** The list of recent events. */
import { h } from "./dom.js"
import { moment, shorten } from "./format.js"

const TONES = { failed: "bad", lost: "warn", healed: "good" }

/** A repeat moves the time of the newest event, so a row is identified by the time of the event before it. */
const row = ({ at, type, server, message, times }, previous, now) =>
  h(
    "li",
    { key: `${previous?.at} ${type} ${server}`, class: "event" },
    h("time", { class: "muted", datetime: new Date(at).toISOString() }, moment(at, now)),
    h(
      "p",
      {},
      h("span", { class: "type", "data-tone": TONES[type] ?? "off" }, type),
      " ",
      server && h("b", { class: "foreign" }, shorten(server, 60)),
      times && h("span", { class: "muted" }, ` ${times} times`)
    ),
    h("p", { class: "message muted foreign" }, shorten(message, 400))
  )

export const eventRows = ({ events, now }) =>
  events.length === 0
    ? h("li", { class: "empty muted" }, "Nothing yet. Sessions that open, are lost or heal will show here.")
    : events.map((event, index) => row(event, events[index + 1], now))
