/** Over HTTP in revision 2026-07-28, a tool may want some of its arguments mirrored in headers. Its listing says which. */
import type { Tool } from "@modelcontextprotocol/client"
import { Effect, Predicate, Semaphore } from "effect"
import type { Warn } from "../../../core/internal/warnings.ts"
import { type Mirror, mirrorsOf } from "../../../protocol/modern.ts"
import { excerpt } from "../../../transport/internal/secrets.ts"
import type { Connection } from "../connection/connection.ts"

/** A tool that the latest listing lacked, or a listing that failed, leads to another listing only after this long. */
const RELIST_AFTER = 10_000

interface Known {
  readonly lock: Semaphore.Semaphore
  tools: ReadonlySet<unknown>
  listedAt: number
}

const known = new WeakMap<Connection, Known>()

const knownOf = (connection: Connection): Known => {
  const entry = known.get(connection) ?? { lock: Semaphore.makeUnsafe(1), tools: new Set(), listedAt: -Infinity }
  known.set(connection, entry)
  return entry
}

/** Learns from a listing, and gives its tools without those whose declarations are invalid. */
export const learnMirrors = (connection: Connection, tools: Array<Tool>, warn: Warn): Array<Tool> => {
  const byTool = new Map<string, ReadonlyArray<Mirror>>()
  connection.useMirrors(byTool)
  Object.assign(knownOf(connection), {
    tools: new Set(tools.map(({ name }) => name)),
    listedAt: connection.timers.now()
  })
  return tools.filter((tool) => {
    const mirrors = mirrorsOf(tool.inputSchema)
    if (mirrors?.length) byTool.set(tool.name, mirrors)
    if (mirrors) return true
    const hidden = JSON.stringify(excerpt(tool.name, 80))
    warn("mirrors", `${connection.poolName}: the tool ${hidden} is hidden: its x-mcp-header is invalid.`)
    return false
  })
}

/**
 * Runs `list` before the first call of a tool that the session has not seen listed, because a gateway that routes by
 * these headers does not say that they are missing. The call goes ahead if the listing fails.
 */
export const listIfUnknown = (
  connection: Connection,
  tool: unknown,
  list: Effect.Effect<unknown, unknown>
): Effect.Effect<void> => {
  const entry = knownOf(connection)
  const isDue = (): boolean => !entry.tools.has(tool) && connection.timers.now() - entry.listedAt >= RELIST_AFTER
  const listed = Effect.catch(list, (error) =>
    Effect.sync(() => {
      // After a refresh of the credentials, or an outage, the call's next attempt lists again.
      if (!Predicate.isTagged(error, "Unauthorized") && !Predicate.isTagged(error, "Unavailable"))
        entry.listedAt = connection.timers.now()
    })
  )
  return isDue()
    ? entry.lock.withPermit(Effect.suspend(() => (isDue() ? Effect.asVoid(listed) : Effect.void)))
    : Effect.void
}
