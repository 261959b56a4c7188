/** Whether a tool call is sent as a task, and whether its answer is the handle of one. */
import type { Tool } from "@modelcontextprotocol/client"
import { Context, Effect, Predicate } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import { hasTasksExtension } from "../../../protocol/tasks.ts"
import { RequestError, type SessionError } from "../../../transport/Failures.ts"
import { excerpt } from "../../../transport/internal/secrets.ts"
import { forgetListing, listIfUnknown, noteListing } from "../call/knownTools.ts"
import type { Attempt } from "../call/model.ts"
import type { Connection } from "../connection/connection.ts"
import { FOLLOWS_TASK } from "../connection/encode.ts"
import { followsTasksFor } from "../connection/peer.ts"

/**
 * Set around `request("tools/call")` for a client that knows nothing of tasks. The pool then follows a task as
 * `callTool` does, and gives its result unchecked.
 */
export const FollowsTasks = Context.Reference<boolean>("mcp-sessions/FollowsTasks", { defaultValue: () => false })

/** For each session of revision 2025-11-25: the `execution.taskSupport` of the tools that it has listed. */
const supports = new WeakMap<Connection, ReadonlyMap<unknown, unknown>>()

/** An attached session has had no handshake, so it may have tasks. */
const mayHaveLegacyTasks = ({ isModern, handshake, origin }: Connection): boolean =>
  !isModern && (origin === "attached" || handshake.capabilities?.tasks !== undefined)

const declaresTasks = ({ isModern, handshake: { capabilities } }: Connection): boolean =>
  isModern ? hasTasksExtension(capabilities) : capabilities?.tasks !== undefined

export const learnTaskSupport = (connection: Connection, tools: ReadonlyArray<Tool>): void => {
  if (!mayHaveLegacyTasks(connection)) return
  if (!supports.has(connection)) {
    connection.watch({
      onNotification: ({ method }) => method === "notifications/tools/list_changed" && forgetListing(connection)
    })
  }
  supports.set(connection, new Map(tools.map(({ name, execution }) => [name, execution?.taskSupport])))
  noteListing(connection, tools)
}

/**
 * Whether this `tools/call` may become a task that the pool follows. It is a cheap check that keeps most calls on the
 * plain path.
 */
export const mayStartTask = ({ call: { operation, services }, connection, context }: Attempt): boolean => {
  if (operation.task === "start") return true
  if (!declaresTasks(connection) && !supports.has(connection)) return false
  if (operation.kind === "tool") return true
  if (operation.method !== "tools/call" || operation.params?.task) return false
  return Context.get(services, FollowsTasks) || followsTasksFor(context.peer, connection)
}

const notATask = ({ call, connection }: Attempt): Effect.Effect<never, RequestError> => {
  const tool = JSON.stringify(excerpt(String(call.operation.params?.name), 80))
  const message = `${connection.poolName}: the server does not offer the tool ${tool} as a task. It did not run. Check its name and the server's settings, or use callTool.`
  return Effect.fail(new RequestError({ reason: "arguments", message }))
}

/**
 * The parameters to send. In revision 2025-11-25 only the tool's listing says whether it takes `task`, and a wrong guess
 * cannot be undone: given `task` for a plain tool, the SDK 1.32 runs the tool and then answers with an error.
 */
export const taskParams = Effect.fnUntraced(function* (attempt: Attempt, list: Effect.Effect<unknown, SessionError>) {
  const { connection } = attempt
  const { task, params } = attempt.call.operation
  if (connection.isModern) {
    return declaresTasks(connection) ? ({ ...params, [FOLLOWS_TASK]: true } as Params) : yield* notATask(attempt)
  }
  if (!mayHaveLegacyTasks(connection)) return yield* notATask(attempt)
  const support = (): unknown => supports.get(connection)?.get(params?.name)
  const asTask: Params = { ...params, task: {} }
  yield* listIfUnknown(attempt, params?.name, list)
  if (task !== "start") return support() === "required" ? asTask : params
  const isOffered = (): boolean => support() === "required" || support() === "optional"
  // The listing may have failed, or be out of date. A refusal must rest on a fresh one.
  if (!isOffered()) yield* list
  return isOffered() ? asTask : yield* notATask(attempt)
})

/** The id of the task that this answer to a `tools/call` stands for, if it does. */
export const taskIdOf = (
  { isModern }: Connection,
  { resultType, taskId, task, content }: Params
): string | undefined => {
  const isLegacyHandle = Predicate.isObject(task) && !(Array.isArray(content) && content.length > 0)
  const id = isModern ? resultType === "task" && taskId : isLegacyHandle && task.taskId
  return Predicate.isString(id) && id !== "" ? id : undefined
}
