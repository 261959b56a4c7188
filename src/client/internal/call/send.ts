/** The fourth step of a call: the requests that its operation takes, and its result. */
import type { Tool } from "@modelcontextprotocol/client"
import { Effect } from "effect"
import type { Warn } from "../../../core/internal/warnings.ts"
import type { Params } from "../../../protocol/messages.ts"
import { type Mirror, mirrorsOf } from "../../../protocol/modern.ts"
import type { SessionError } from "../../../transport/Failures.ts"
import { excerpt } from "../../../transport/internal/secrets.ts"
import type { Session } from "../../Session.ts"
import type { Connection } from "../connection/connection.ts"
import type { Settings } from "../settings.ts"
import { isHeaderMismatch, isUnknownMethod } from "./decision.ts"
import { History } from "./history.ts"
import { type Attempt, LIST_TOOLS, type ListOperation } from "./model.ts"
import { request } from "./request.ts"
import { checked, decoded, invalid, toolResult } from "./results.ts"

export type Send = (attempt: Attempt) => Effect.Effect<unknown, SessionError>

const infoOf = ({ channel: { sessionId }, slot: { generation }, handshake }: Connection): Session.Info => {
  const { revision, server, capabilities, instructions } = handshake
  return { sessionId, generation, revision, server, capabilities, instructions }
}

export const makeSend = ({ name, maxListPages, connector }: Settings, warn: Warn): Send => {
  const send: Send = (attempt) => {
    const { connection } = attempt
    const { operation } = attempt.call
    const { method, params } = operation
    switch (operation.kind) {
      case "tool":
        return Effect.flatMap(requestWithMirrors(attempt), (result) => toolResult(attempt, result))
      case "raw":
        return Effect.flatMap(requestWithMirrors(attempt), (result) => decoded(attempt, result))
      case "read":
        return Effect.flatMap(request(attempt, method, params), (result) => checked(attempt, operation.type, result))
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

  /** Over HTTP in revision 2026-07-28, a tool may want some of its arguments mirrored in headers. */
  const hasMirrors = (connection: Connection): boolean => connection.isModern && connector.kind === "http"

  /** A server refuses a call whose mirrored headers are missing, and its list of tools says which it wants. */
  const requestWithMirrors = (attempt: Attempt): Effect.Effect<Params, SessionError> => {
    const { call, connection } = attempt
    const { method, params } = call.operation
    const first = request(attempt, method, params)
    if (method !== "tools/call" || !hasMirrors(connection)) return first
    return Effect.catchIf(first, isHeaderMismatch, (error) =>
      // The listing has a history of its own, because its answer does not mean that the tool ran.
      Effect.matchEffect(list({ ...attempt, call: { ...call, history: new History() } }, LIST_TOOLS), {
        onFailure: () => Effect.fail(error),
        onSuccess: () => request(attempt, method, params)
      })
    )
  }

  const list = (attempt: Attempt, operation: ListOperation): Effect.Effect<Array<Params>, SessionError> => {
    const { connection } = attempt
    const isDeclared = operation.capability && connection.handshake.capabilities?.[operation.capability]
    const hasNone = (error: SessionError): boolean => !isDeclared && isUnknownMethod(error)
    const items = Effect.catchIf(allPages(attempt, operation), hasNone, () => Effect.succeed([]))
    if (operation !== LIST_TOOLS || !hasMirrors(connection)) return items
    return Effect.map(items, (tools) => learnMirrors(connection, tools as Array<Tool>))
  }

  const allPages = Effect.fnUntraced(function* (attempt: Attempt, { method, type, field, idFields }: ListOperation) {
    const items = new Map<string, Params>()
    const cursors = new Set<string | undefined>()
    for (let cursor: string | undefined; !cursors.has(cursor); ) {
      if (cursors.size >= maxListPages) {
        return yield* invalid(attempt, "too-many-pages", `${method} has over ${maxListPages} pages. Raise maxListPages`)
      }
      cursors.add(cursor)
      const params = cursor === undefined ? undefined : { cursor }
      const { nextCursor, ...page }: Params = yield* request(attempt, method, params)
      yield* checked(attempt, type, page)
      for (const item of page[field] as Array<Params>) {
        const id = idFields.map((member) => item[member]).join(" ")
        if (!items.has(id)) items.set(id, item)
      }
      cursor = typeof nextCursor === "string" ? nextCursor : undefined
    }
    return [...items.values()]
  })

  /** Gives the tools without those whose declarations are invalid. */
  const learnMirrors = (connection: Connection, tools: Array<Tool>): Array<Tool> => {
    const byTool = new Map<string, ReadonlyArray<Mirror>>()
    connection.useMirrors(byTool)
    return tools.filter((tool) => {
      const mirrors = mirrorsOf(tool.inputSchema)
      if (mirrors?.length) byTool.set(tool.name, mirrors)
      if (mirrors) return true
      const hidden = JSON.stringify(excerpt(tool.name, 80))
      warn("mirrors", `${name}: the tool ${hidden} is hidden: its x-mcp-header is invalid.`)
      return false
    })
  }

  return send
}
