/** What both ends share of tasks, in the form of revision 2025-11-25 and in the extension of 2026-07-28. */
import { Predicate } from "effect"

export const TASKS_EXTENSION = "io.modelcontextprotocol/tasks"

/** In revision 2025-11-25, the member of `_meta` that names the task which a question or a result belongs to. */
export const RELATED_TASK_KEY = "io.modelcontextprotocol/related-task"

/** The member of a task's `_meta` in which a `SessionHost` gives its latest progress. The protocol has only a text. */
export const TASK_PROGRESS_KEY = "mcp-sessions/progress"

/** The member of a failed task's `error.data` in which a `SessionHost` gives the result that a plain call would have got. */
export const TASK_RESULT_KEY = "mcp-sessions/result"

const STATUSES = ["working", "input_required", "completed", "failed", "cancelled"] as const

export type TaskStatus = (typeof STATUSES)[number]

export const isTaskStatus = (status: unknown): status is TaskStatus => STATUSES.includes(status as TaskStatus)

export const hasEnded = (status: TaskStatus): boolean => status !== "working" && status !== "input_required"

/** Whether these capabilities, of a client or a server, have the extension. */
export const hasTasksExtension = (capabilities: unknown): boolean =>
  Predicate.hasProperty(capabilities, "extensions") && Predicate.hasProperty(capabilities.extensions, TASKS_EXTENSION)
