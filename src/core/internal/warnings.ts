import { type Cause, Effect } from "effect"
import type { Supervisor } from "./supervisor.ts"

/** Warnings on one topic that come within this time of each other are one episode. */
const EPISODE_GAP = 60_000

/** Logs the first warning of each episode on a topic. Topics must come from a fixed set. */
export type Warn = (
  topic: string,
  message: string,
  options?: { readonly cause?: Cause.Cause<unknown> | undefined; readonly gap?: number }
) => void

export const makeWarn = (supervisor: Supervisor): Warn => {
  const lastWarnedAt = new Map<string, number>()
  return (topic, message, { cause, gap = EPISODE_GAP } = {}) => {
    const now = supervisor.clock.currentTimeMillisUnsafe()
    const last = lastWarnedAt.get(topic)
    lastWarnedAt.set(topic, now)
    if (last !== undefined && now - last <= gap) return
    supervisor.fork("warning", cause ? Effect.logWarning(message, cause) : Effect.logWarning(message))
  }
}
