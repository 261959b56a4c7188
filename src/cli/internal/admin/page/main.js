/** Asks the proxy for its status, again and again, until the reader pauses that. */
import { moment } from "./format.js"
import { renderStale, renderStatus, renderVerdict } from "./render.js"
import { verdictOf, verdictOfSilence } from "./verdict.js"

const INTERVAL_MILLIS = 2000
const TIMEOUT_MILLIS = 5000
/** `fetch` refuses a URL with a password in it, which a relative one would inherit from the address bar. */
const STATUS_URL = new URL("status", location.origin + location.pathname)

const pauseButton = document.getElementById("pause")
let isPaused = false
let heardAt
/** Ends the current run of `poll`. */
let polling

/** Gives `{ status }`, or else the `httpStatus` of what came in its place, if anything did. */
const ask = async () => {
  try {
    const response = await fetch(STATUS_URL, { signal: AbortSignal.timeout(TIMEOUT_MILLIS) })
    return response.ok ? { status: await response.json() } : { httpStatus: response.status }
  } catch {
    return {}
  }
}

const show = ({ status, httpStatus }) => {
  renderStale(!status)
  if (!status) return renderVerdict(verdictOfSilence({ httpStatus, heardAt, now: Date.now() }))
  heardAt = Date.now()
  renderVerdict(verdictOf(status))
  renderStatus(status)
}

const poll = async (signal) => {
  if (signal.aborted) return
  const answer = await ask()
  if (signal.aborted) return
  // After a 401, each further request would make the browser ask for the password again.
  if (answer.httpStatus !== 401) setTimeout(poll, INTERVAL_MILLIS, signal)
  show(answer)
}

const start = () => {
  polling = new AbortController()
  poll(polling.signal)
}

pauseButton.addEventListener("click", () => {
  isPaused = !isPaused
  pauseButton.textContent = isPaused ? `Paused at ${moment(Date.now(), Date.now())}: resume` : "Pause updates"
  pauseButton.classList.toggle("paused", isPaused)
  if (isPaused) polling.abort()
  else start()
})

start()
