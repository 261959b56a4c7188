/** Puts a verdict and a status (`Status` in proxy/status.ts) into their places in index.html. */
import { h, patch } from "./dom.js"
import { eventRows } from "./events.js"
import { duration, shorten } from "./format.js"
import { icon } from "./icons.js"
import { serverRows, serverTally } from "./servers.js"
import { tiles } from "./tiles.js"

const MODES = { session: "A session for each client", shared: "Clients share sessions" }

const byId = (id) => document.getElementById(id)

const reason = ({ server, text }) =>
  h(
    "li",
    { key: server },
    server && [h("b", { class: "foreign" }, shorten(server, 60)), ": "],
    h("span", { class: "foreign" }, text)
  )

export const renderVerdict = ({ tone, headline, reasons }) => {
  document.title = `${headline} · mcp-sessions`
  byId("verdict").dataset.tone = tone
  patch(byId("verdict-icon"), icon(tone))
  patch(byId("headline"), headline)
  patch(byId("reasons"), reasons.map(reason))
}

export const renderStatus = (status) => {
  patch(byId("process"), `Running for ${duration(status.now - status.startedAt)} · ${MODES[status.mode]}`)
  patch(byId("tiles"), tiles(status))
  patch(byId("tally"), serverTally(status))
  patch(byId("servers"), serverRows(status))
  patch(byId("events"), eventRows(status))
  byId("report").hidden = false
}

/** Stale figures lose their colours, so that an old "Up" does not look like a current one. */
export const renderStale = (isStale) => document.body.classList.toggle("stale", isStale)
