/**
 * Which tools a session has listed. Some calls can be sent rightly only with their tool's listing: it says which arguments
 * are mirrored in headers, and whether the tool takes `task`.
 */
import type { Tool } from "@modelcontextprotocol/client"
import { Effect, Fiber } from "effect"
import type { SessionError } from "../../../transport/Failures.ts"
import type { Connection } from "../connection/connection.ts"
import type { Attempt } from "./model.ts"

/** A tool that the latest listing lacked, or a listing that failed, leads to another listing only after this long. */
const RELIST_AFTER = 10_000
/** Calls wait for a listing until it has run for this long, and for at most half of the time that they have left. */
const LISTING_WAIT = 5000

interface RunningListing {
  readonly fiber: Fiber.Fiber<unknown>
  readonly startedAt: number
}

interface Known {
  tools: ReadonlySet<unknown>
  listedAt: number
  /** The latest that `listIfUnknown` has started. */
  listing?: RunningListing
}

const known = new WeakMap<Connection, Known>()

const knownOf = (connection: Connection): Known => {
  const entry = known.get(connection) ?? { tools: new Set(), listedAt: -Infinity }
  known.set(connection, entry)
  return entry
}

/** From now on `listIfUnknown` takes these tools as known. */
export const noteListing = (connection: Connection, tools: ReadonlyArray<Tool>): void => {
  Object.assign(knownOf(connection), {
    tools: new Set(tools.map(({ name }) => name)),
    listedAt: connection.timers.now()
  })
}

/** Makes the next `listIfUnknown` list again. */
export const forgetListing = (connection: Connection): void => {
  Object.assign(knownOf(connection), { tools: new Set(), listedAt: -Infinity })
}

type List = Effect.Effect<unknown, SessionError>

const startListing = (connection: Connection, entry: Known, list: List): RunningListing => {
  const { timers } = connection
  const noteFailure = ({ _tag }: SessionError): void => {
    // After a refresh of the credentials, or an outage, the call's next attempt lists again.
    if (_tag !== "Unauthorized" && _tag !== "Unavailable") entry.listedAt = timers.now()
  }
  const listed = Effect.catch(list, (error) => Effect.sync(() => noteFailure(error)))
  entry.listing = { startedAt: timers.now(), fiber: connection.fork("list", listed) }
  return entry.listing
}

/**
 * Runs `list` before the first call of a tool that the session has not seen listed. The call goes ahead if the listing
 * fails or is slow. A slow one goes on, for later calls.
 */
export const listIfUnknown = ({ call, connection }: Attempt, tool: unknown, list: List): Effect.Effect<void> => {
  const { timers } = connection
  const entry = knownOf(connection)
  const patientUntil = (timers.now() + call.deadline) / 2
  const wait = (mayListAgain: boolean): Effect.Effect<void> => {
    if (entry.tools.has(tool) || timers.now() - entry.listedAt < RELIST_AFTER) return Effect.void
    const running = entry.listing?.fiber.pollUnsafe() ? undefined : entry.listing
    const { fiber, startedAt } = running ?? startListing(connection, entry, list)
    // Another call's listing may have been refused for credentials that are not this call's.
    const ended = Effect.flatMap(Fiber.await(fiber), () => (running && mayListAgain ? wait(false) : Effect.void))
    return timers.limit(ended, Math.min(startedAt + LISTING_WAIT, patientUntil) - timers.now(), () => Effect.void)
  }
  return wait(true)
}
