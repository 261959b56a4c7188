import { setMaxListeners } from "node:events"

/** Lets any number of requests watch one signal: a client gives all of them the signal of its own closing. */
export const shared = (signal: AbortSignal): AbortSignal => {
  setMaxListeners(0, signal)
  return signal
}
