/** Tells a client that its session with a server is not the one that it last used. */
import { Effect, identity } from "effect"
import { CHANGING_LISTS, listChanged } from "../../protocol/listChanges.ts"
import { SessionTerminated } from "../../transport/Failures.ts"
import type { Member } from "./link.ts"
import { isWanted } from "./logLevels.ts"

const reported = new WeakSet<object>()

/** Whether this failure is the report that `--on-lost fail` asks for, which the pool must not heal. */
export const isReportedLoss = (failure: object): boolean => reported.has(failure)

const reportedLoss = (server: string): SessionTerminated => {
  const message = `${server}: the session with the server has ended, and what it held is gone. The call did not run; the next one gets a fresh session.`
  const loss = new SessionTerminated({ reason: "forgotten", message, completedCalls: 0 })
  reported.add(loss)
  return loss
}

const announce = ({ client, link, uris, translate = identity }: Member): void => {
  const { capabilities = {} } = link.connection.handshake
  const data = `${link.server}: the session with the server was replaced by a fresh one. What the old one held is gone.`
  if (client.kind === "session" && isWanted("warning", client.memory.current.logLevel)) {
    client.notify({ method: "notifications/message", params: { level: "warning", logger: "mcp-sessions", data } })
  }
  for (const list of CHANGING_LISTS) if (list === "tools" || capabilities[list]) client.notify(listChanged(list))
  // A listener gets no log line, so nothing else would tell it that changes may have been missed.
  if (client.kind !== "listener") return
  for (const uri of uris) client.notify(translate({ method: "notifications/resources/updated", params: { uri } }))
}

export interface ContinuityParts {
  readonly onLost: "replace" | "fail"
  readonly onHealed: (server: string) => void
}

/** A call's place among all calls of the process. */
interface CallOrder {
  readonly sequence: number
  /** The `sequence` of the call that began last. */
  readonly lastSequence: number
  readonly canReportLoss: boolean
}

/**
 * Runs before a call is sent. With `fail`, the first call that can report a loss does, and so do all that had begun by
 * then: they too counted on the old session.
 */
export const checkContinuity = (
  { onLost, onHealed }: ContinuityParts,
  member: Member,
  { sequence, lastSequence, canReportLoss }: CallOrder
): Effect.Effect<void, SessionTerminated> => {
  const { client, link } = member
  const { server, fingerprint } = link
  const last = client.memory.of(server).session
  member.hasJoined = true

  if (last !== undefined && last !== fingerprint) {
    if (!member.awaitsReport) announce(member)
    if (!link.isCounted) onHealed(server)
    link.isCounted = true
    // The client's memory keeps the old session until a call has reported its loss.
    member.awaitsReport = onLost === "fail" && !canReportLoss
    if (member.awaitsReport) return Effect.void
    if (onLost === "fail") member.failsUpTo = lastSequence
  }
  const noted =
    last === fingerprint ? Effect.void : client.memory.updateServer(server, () => ({ session: fingerprint }))
  const fails = canReportLoss && sequence <= member.failsUpTo
  return fails ? Effect.andThen(noted, Effect.fail(reportedLoss(server))) : noted
}
