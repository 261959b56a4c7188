/** The list of servers, each with its state, last error and tools. */
import { h } from "./dom.js"
import { count, duration, shorten } from "./format.js"
import { icon } from "./icons.js"

/** In the order of the list. */
const STATES = {
  down: { tone: "bad", word: "Down" },
  up: { tone: "good", word: "Up" },
  unknown: { tone: "idle", word: "Not called" },
  skipped: { tone: "off", word: "Skipped" }
}

const byState = (servers) =>
  Object.keys(STATES)
    .map((state) => servers.filter((server) => server.state === state))
    .filter((group) => group.length > 0)

const errorOf = ({ state, lastError }, now) => {
  if (!lastError) return false
  const message = shorten(lastError.message, 2000)
  if (state === "skipped") return h("p", { class: "reason muted foreign" }, message)
  return h(
    "div",
    { class: state === "down" ? "error current" : "error" },
    h("p", { class: "muted" }, "Last error: ", h("b", {}, lastError.tag), `, ${duration(now - lastError.at)} ago`),
    h("p", { class: "message foreign" }, message)
  )
}

const tool = ({ name, description }) => [
  h("dt", { key: name, class: "foreign" }, shorten(name, 200)),
  h("dd", { key: name, class: "muted foreign" }, description ? shorten(description, 400) : "No description")
]

const toolsOf = ({ name, tools }) =>
  tools?.length > 0 &&
  h(
    "details",
    {},
    h("summary", {}, count(tools.length, "tool"), h("span", { class: "unseen" }, ` of ${name}`)),
    h("dl", {}, tools.map(tool))
  )

const factsOf = ({ state, since, sessions, tools }, now) =>
  [
    sessions > 0 && count(sessions, "session"),
    tools?.length === 0 && "no tools",
    (state === "up" || state === "down") && `${state} for ${duration(now - since)}`
  ]
    .filter(Boolean)
    .join(" · ")

const row = (server, now) => {
  const { tone, word } = STATES[server.state]
  return h(
    "li",
    { key: server.name, class: "server" },
    h(
      "div",
      { class: "identity" },
      h("h3", { class: "foreign" }, server.name),
      server.address && h("p", { class: "address muted foreign" }, server.address)
    ),
    h(
      "p",
      { class: "condition" },
      h("span", { class: "state", "data-tone": tone }, icon(tone), word),
      h("span", { class: "muted" }, ` ${factsOf(server, now)}`)
    ),
    errorOf(server, now),
    toolsOf(server)
  )
}

export const serverRows = ({ servers, now }) =>
  servers.length === 0
    ? h("li", { class: "empty muted" }, "No servers.")
    : byState(servers).map((group) => group.map((server) => row(server, now)))

/** Such as "1 down, 2 up". */
export const serverTally = ({ servers }) =>
  byState(servers)
    .map((group) => `${group.length} ${STATES[group[0].state].word.toLowerCase()}`)
    .join(", ")
