import { Effect } from "effect"
import { HostError } from "../HostError.ts"

const messages = {
  capacity: "The server is at capacity. Try again shortly.",
  backlog: "The server is behind with its clean-up and starts no new conversation. Try again shortly.",
  store: "The server cannot reach its session store. Try again shortly.",
  shutdown: "The server is shutting down. Try again shortly.",
  gone: "The conversation is unknown or has ended. Start a new one.",
  cancelled: "The call was cancelled.",
  lapsed: "The call was stopped, because its hold on the conversation could not be renewed.",
  create: "The conversation could not be created.",
  server: "The server could not be started."
}

type Reason = keyof typeof messages

export const hostError = (reason: Reason): HostError => new HostError({ reason, message: messages[reason] })

export const fail = (reason: Reason): Effect.Effect<never, HostError> =>
  Effect.suspend(() => Effect.fail(hostError(reason)))

/** Whether the same request may succeed later. */
export const isTransient = ({ reason }: HostError): boolean =>
  reason === "capacity" || reason === "backlog" || reason === "store" || reason === "shutdown"

/** Fails with the signal's reason once it is aborted. The host aborts its own signals with a `HostError` only. */
export const whenAborted = (signal: AbortSignal): Effect.Effect<never, HostError> =>
  Effect.callback((resume) => {
    const abort = (): void => resume(Effect.fail(signal.reason))
    if (signal.aborted) return abort()
    signal.addEventListener("abort", abort, { once: true })
    return Effect.sync(() => signal.removeEventListener("abort", abort))
  })
