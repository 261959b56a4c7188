/** The fourth step of a call: the requests that its operation takes, and its result. */
import type { Tool } from "@modelcontextprotocol/client"
import { Effect } from "effect"
import type { Warn } from "../../../core/internal/warnings.ts"
import type { Params } from "../../../protocol/messages.ts"
import type { SessionError } from "../../../transport/Failures.ts"
import type { Session } from "../../Session.ts"
import type { Connection } from "../connection/connection.ts"
import type { Settings } from "../settings.ts"
import type { FollowTask } from "../tasks/follow.ts"
import { learnTaskSupport, mayStartTask, taskIdOf, taskParams } from "../tasks/support.ts"
import { isHeaderMismatch, isUnknownMethod } from "./decision.ts"
import { History } from "./history.ts"
import { listIfUnknown } from "./knownTools.ts"
import type { ListCache, Listing } from "./listCache.ts"
import { learnMirrors } from "./mirrors.ts"
import { type Attempt, LIST_TOOLS, type ListOperation } from "./model.ts"
import { notify } from "./notify.ts"
import { AfterPermit } from "./permit.ts"
import { request } from "./request.ts"
import { checked, decoded, invalid, toolResult } from "./results.ts"

export type Send = (attempt: Attempt) => Effect.Effect<unknown, SessionError>

const infoOf = ({ channel: { sessionId }, slot: { generation }, handshake }: Connection): Session.Info => {
  const { revision, server, capabilities, instructions } = handshake
  return { sessionId, generation, revision, server, capabilities, instructions }
}

/**
 * For a listing that the pool makes with a call's credentials. It may outlast the call, and its answer does not mean
 * that the tool ran, so it has none of the call's history, workflows or callbacks.
 */
const besideCall = ({ call, connection, context: { caller, headers, meta } }: Attempt): Attempt => ({
  call: { ...call, history: new History(), workflows: [] },
  connection,
  context: { caller, headers, meta }
})

export const makeSend = (
  settings: Settings,
  warn: Warn,
  lists: ListCache | undefined,
  followTask: FollowTask
): Send => {
  const { maxListPages, connector } = settings
  /** The task that each call has started. A later attempt of that call only follows it. */
  const startedTasks = new WeakMap<History, string>()

  const send: Send = (attempt) => {
    const { connection } = attempt
    const { operation } = attempt.call
    const { method, params } = operation
    switch (operation.kind) {
      case "tool":
      case "raw": {
        const taskId = operation.task === "wait" ? String(params?.taskId) : startedTasks.get(attempt.call.history)
        if (taskId !== undefined) return follow(attempt, taskId)
        if (mayStartTask(attempt)) return callAsTask(attempt)
        return Effect.flatMap(requestWithMirrors(attempt, params), (result) => resultOf(attempt, result))
      }
      case "read":
        return Effect.flatMap(request(attempt, method, params), (result) =>
          checked(attempt, operation.type, result, warn)
        )
      case "notify":
        return notify(settings, attempt)
      case "list":
        return list(attempt, operation)
      case "ping":
        return Effect.asVoid(request(attempt, connection.isModern ? "server/discover" : "ping"))
      case "info":
        return connection.loss ? Effect.fail(connection.loss) : Effect.succeed(infoOf(connection))
      case "hold":
        return Effect.succeed(connection)
    }
  }

  const resultOf = (attempt: Attempt, result: Params): Effect.Effect<unknown, SessionError> =>
    attempt.call.operation.kind === "raw" ? decoded(attempt, result, result) : toolResult(attempt, result, warn)

  const follow = (attempt: Attempt, taskId: string): Effect.Effect<AfterPermit> =>
    Effect.succeed(new AfterPermit(Effect.flatMap(followTask(attempt, taskId), (result) => resultOf(attempt, result))))

  const callAsTask = Effect.fnUntraced(function* (attempt: Attempt) {
    const { call, connection } = attempt
    const params = yield* taskParams(attempt, listBeside(attempt))
    const result = yield* requestWithMirrors(attempt, params)
    const taskId = taskIdOf(connection, result)
    if (taskId === undefined) return yield* resultOf(attempt, result)
    if (call.operation.task === "start") return { taskId }
    startedTasks.set(call.history, taskId)
    return yield* follow(attempt, taskId)
  })

  const listBeside = (attempt: Attempt): Effect.Effect<unknown, SessionError> =>
    Effect.suspend(() => list(besideCall(attempt), LIST_TOOLS))

  const hasMirrors = (connection: Connection): boolean => connection.isModern && connector.kind === "http"

  const requestWithMirrors = (attempt: Attempt, params: Params | undefined): Effect.Effect<Params, SessionError> => {
    const { call, connection } = attempt
    const { method } = call.operation
    const sent = request(attempt, method, params)
    if (method !== "tools/call" || !hasMirrors(connection) || attempt.context.peer?.paramHeaders) return sent
    // The tool is listed first, because a gateway that routes by these headers does not say that they are missing.
    // A mismatch means that the tool has changed since, so it is listed again and the call is sent once more.
    const listed = listBeside(attempt)
    return Effect.catchIf(
      Effect.andThen(listIfUnknown(attempt, params?.name, listed), sent),
      isHeaderMismatch,
      (error) => Effect.matchEffect(listed, { onFailure: () => Effect.fail(error), onSuccess: () => sent })
    )
  }

  const list = (attempt: Attempt, operation: ListOperation): Effect.Effect<Array<Params>, SessionError> => {
    const { connection } = attempt
    const isDeclared = operation.capability && connection.handshake.capabilities?.[operation.capability]
    const hasNone = (error: SessionError): boolean => !isDeclared && isUnknownMethod(error)
    const usable = (listing: Listing): Listing => {
      if (operation !== LIST_TOOLS) return listing
      const tools = listing.items as Array<Tool>
      learnTaskSupport(connection, tools)
      return hasMirrors(connection) ? { ...listing, items: learnMirrors(connection, tools, warn) } : listing
    }
    const listed = allPages(attempt, operation).pipe(
      Effect.catchIf(hasNone, () => Effect.succeed({ items: [], timeToLive: undefined })),
      Effect.map(usable)
    )
    return Effect.map(lists ? lists.fill(attempt, operation, listed) : listed, ({ items }) => items)
  }

  const allPages = Effect.fnUntraced(function* (attempt: Attempt, { method, type, field, idFields }: ListOperation) {
    const items = new Map<string, Params>()
    const cursors = new Set<string | undefined>()
    let timeToLive: number | undefined
    for (let cursor: string | undefined; !cursors.has(cursor); ) {
      if (cursors.size >= maxListPages) {
        return yield* invalid(attempt, "too-many-pages", `${method} has over ${maxListPages} pages. Raise maxListPages`)
      }
      cursors.add(cursor)
      const params = cursor === undefined ? undefined : { cursor }
      const { nextCursor, ...page }: Params = yield* request(attempt, method, params)
      for (const item of (yield* checked(attempt, type, page, warn))[field] as Array<Params>) {
        const id = idFields.map((member) => item[member]).join(" ")
        if (!items.has(id)) items.set(id, item)
      }
      if (typeof page.ttlMs === "number") timeToLive = Math.min(timeToLive ?? Infinity, page.ttlMs)
      cursor = typeof nextCursor === "string" ? nextCursor : undefined
    }
    return { items: [...items.values()], timeToLive }
  })

  return send
}
