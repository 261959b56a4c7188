/** The row of figures: sessions against capacity, and a chart each of calls, heals and failures. */
import { h } from "./dom.js"
import { duration, moment, number } from "./format.js"

/** A younger history is drawn at the right end of this span, so that its bars do not begin wide and then shrink. */
const LEAST_SPAN_MILLIS = 300_000
const HEIGHT = 40
/** One failure beside a thousand must still show. */
const LEAST_BAR = 2

const tile = (kind, title, ...content) => h("div", { class: `card tile ${kind}` }, h("h3", {}, title), content)

const figure = (value, words) => h("p", { class: "figure" }, h("strong", {}, number(value)), ` ${words}`)

const facts = (...items) =>
  h(
    "p",
    { class: "facts muted" },
    items.map((item) => h("span", {}, `${item} `))
  )

const sessionsTile = ({ sessions: { open, busy, waiting, capacity }, clients }) => {
  const share = (value) => `${value === 0 ? 0 : Math.max(1.5, Math.min(100, (100 * value) / capacity))}%`
  const bar = (kind, width) => h("rect", { class: kind, width, height: "100%" })
  return tile(
    open >= capacity ? "sessions full" : "sessions",
    "Sessions",
    figure(open, `of ${number(capacity)}${open >= capacity ? ": full" : ""}`),
    h(
      "svg",
      { class: "gauge", role: "img", "aria-label": `${open} of ${capacity} sessions open, ${busy} busy` },
      bar("open", share(open)),
      bar("busy", share(busy))
    ),
    facts(`${number(busy)} busy, ${number(waiting)} waiting`, `${number(clients)} client${clients === 1 ? "" : "s"}`)
  )
}

const chartTile = ({ history: { steps, stepMillis }, totals, now }, member, title) => {
  const slots = Math.max(steps.length, Math.ceil(LEAST_SPAN_MILLIS / stepMillis))
  const values = steps.map((step) => step[member])
  const sum = values.reduce((total, value) => total + value, 0)
  const peak = Math.max(0, ...values)
  const span = duration(slots * stepMillis)
  const per = `per ${duration(stepMillis)}`
  const bar = ({ at, [member]: value }, index) => {
    if (value === 0) return false
    const height = Math.max(LEAST_BAR, (HEIGHT * value) / peak)
    const x = slots - steps.length + index + 0.12
    const tip = h("title", {}, `${number(value)} at ${moment(at, now)}`)
    return h("rect", { key: at, x, y: HEIGHT - height, width: 0.76, height }, tip)
  }
  const latest = steps.findLast((step) => step[member] > 0)
  const label = latest
    ? `${title} ${per} in the last ${span}: at most ${peak}, most recently at ${moment(latest.at, now)}`
    : `No ${member} in the last ${span}`
  return tile(
    member,
    title,
    figure(sum, `in ${span}`),
    h(
      "svg",
      {
        class: "chart",
        viewBox: `0 0 ${slots} ${HEIGHT}`,
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": label
      },
      steps.map(bar)
    ),
    facts(peak > 0 ? `Peak ${number(peak)} ${per}` : "None lately", `${number(totals[member])} in all`)
  )
}

export const tiles = (status) => [
  sessionsTile(status),
  chartTile(status, "calls", "Calls"),
  chartTile(status, "heals", "Heals"),
  chartTile(status, "failures", "Failures")
]
