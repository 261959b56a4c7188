/** A task as clients see it, in the form of revision 2025-11-25 and in the extension of 2026-07-28. Pure. */
import type { CallToolResult, Result, ServerCapabilities } from "@modelcontextprotocol/server"
import { Number as Num, Predicate, Record } from "effect"
import { Code } from "../../../protocol/messages.ts"
import { TASK_PROGRESS_KEY, TASK_RESULT_KEY, TASKS_EXTENSION, type TaskStatus } from "../../../protocol/tasks.ts"
import { ERROR_KIND_KEY } from "../../../protocol/toolFormat.ts"
import { forEra } from "../turn/eras.ts"
import type { Task } from "./tasks.ts"

/** A client is asked to poll after a quarter of the task's age, so that a short task costs little time and a long one few polls. */
const POLL_INTERVAL = { minimum: 50, maximum: 2000 }

/** `tasks/list` is not offered: a store has no cheap way to list one principal's tasks. */
export const withTasks = (capabilities: ServerCapabilities, isModern: boolean): ServerCapabilities =>
  isModern
    ? { ...capabilities, extensions: { ...capabilities.extensions, [TASKS_EXTENSION]: {} } }
    : { ...capabilities, tasks: { cancel: {}, requests: { tools: { call: {} } } } }

const statusOf = ({ record: { status, questions = {} } }: Task): TaskStatus =>
  status === "working" && !Record.isEmptyReadonlyRecord(questions) ? "input_required" : status

/** The members that describe a task in any status. */
export const summaryOf = (task: Task, isModern: boolean): Result => {
  const { createdAt, updatedAt, expiresAt, progress, error, status } = task.record
  const statusMessage = status === "working" ? progress?.message : error?.message
  const [ttl, interval] = [
    Math.round(expiresAt - createdAt),
    Math.round(Num.clamp((task.readAt - createdAt) / 4, POLL_INTERVAL))
  ]
  return {
    taskId: task.id,
    status: statusOf(task),
    ...(statusMessage !== undefined && { statusMessage }),
    createdAt: new Date(createdAt).toISOString(),
    lastUpdatedAt: new Date(updatedAt).toISOString(),
    ...(isModern ? { ttlMs: ttl, pollIntervalMs: interval } : { ttl, pollInterval: interval }),
    ...(progress && { _meta: { [TASK_PROGRESS_KEY]: progress } })
  }
}

/** Tells the host's own handles from a tool's result that has the same members. */
const handles = new WeakSet<object>()

export const isHandle = (result: object): boolean => handles.has(result)

/** The answer to the call that has started the task. */
export const handleOf = (task: Task, isModern: boolean): Result => {
  const handle = isModern ? { resultType: "task", ...summaryOf(task, true) } : { task: summaryOf(task, false) }
  handles.add(handle)
  return handle
}

const isDefect = ({ isError, _meta }: CallToolResult): boolean => {
  const error = _meta?.[ERROR_KIND_KEY]
  return isError === true && Predicate.isObject(error) && error.kind === "internal"
}

/** The answer to `tasks/get` in the extension, where only a fault of the server's is `failed`. */
export const detailsOf = (task: Task, result: CallToolResult | undefined): Result => {
  const summary = summaryOf(task, true)
  const { questions, error } = task.record
  if (summary.status === "input_required") return { ...summary, inputRequests: questions }
  if (!result) return error ? { ...summary, error } : summary
  if (!isDefect(result)) return { ...summary, result: { ...forEra(result, true), resultType: "complete" } }
  const defect = {
    code: Code.internalError,
    message: "The tool failed unexpectedly.",
    data: { [TASK_RESULT_KEY]: result }
  }
  return { ...summary, status: "failed", error: defect }
}
