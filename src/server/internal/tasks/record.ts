/**
 * What the host keeps of a task in a store. Replicas of different releases share it, so none of this may change. It has
 * a space of its own, which a release without tasks never reads, claims or deletes in.
 */
import { createHash } from "node:crypto"
import { Schema } from "effect"
import * as RecordFormat from "../../../core/internal/store/recordFormat.ts"
import { Code } from "../../../protocol/messages.ts"

const TaskRecord = Schema.Struct({
  /** Once it is not `working`, it never changes. */
  status: Schema.Literals(["working", "completed", "failed", "cancelled"]),
  /** In epoch milliseconds. */
  createdAt: Schema.Finite,
  updatedAt: Schema.Finite,
  expiresAt: Schema.Finite,
  progress: Schema.optional(
    Schema.Struct({
      progress: Schema.Finite,
      total: Schema.optional(Schema.Finite),
      message: Schema.optional(Schema.String)
    })
  ),
  /** The questions whose answer the task has not taken yet. */
  questions: Schema.optional(
    Schema.Record(Schema.String, Schema.Struct({ method: Schema.String, params: Schema.Json }))
  ),
  /** With `completed`: the result as JSON, or else the number of the parts that hold it. */
  result: Schema.optional(Schema.String),
  parts: Schema.optional(Schema.Int),
  isError: Schema.optional(Schema.Boolean),
  /** With `failed`. */
  error: Schema.optional(
    Schema.Struct({ code: Schema.Int, message: Schema.String, data: Schema.optional(Schema.Json) })
  ),
  /** A client has been given its outcome, so it may give way to a newer task. */
  collected: Schema.optional(Schema.Boolean)
})

export type TaskRecord = typeof TaskRecord.Type

/** How a task has ended. */
export type TaskEnding = Pick<TaskRecord, "status" | "result" | "parts" | "isError" | "error">

export const taskFormat: RecordFormat.RecordFormat<TaskRecord> = RecordFormat.make(1, TaskRecord)

/**
 * The store sees only a digest of the id. The digest includes the owner, so for anyone else there is no such record,
 * and no check could be forgotten.
 */
export const taskKeyOf = (principal: string | undefined, taskId: string): string =>
  createHash("sha256")
    .update(JSON.stringify([principal ?? null, taskId]))
    .digest("base64url")

/** The value of a part is a slice of the result's JSON, in base64. */
export const partKeyOf = (key: string, index: number): string => `${key}/${index}`

/** An answer is a part too, in JSON. Written into its task's record, it would move the deadline of a task that has died. */
export const answerKeyOf = (key: string, question: string): string => `${key}/${question}`

export const isPartKey = (key: string): boolean => key.includes("/")

export const ended = (record: TaskRecord, ending: TaskEnding, now: number): TaskRecord => {
  const { createdAt, expiresAt, progress } = record
  return { ...ending, createdAt, updatedAt: now, expiresAt, progress }
}

/** The ending of a task that may have done any part of its work. */
export const stopped = (reason: string): TaskEnding => ({
  status: "failed",
  error: {
    code: Code.internalError,
    message: `The server stopped this task (${reason}) before it had finished. It may have run, and is not run again.`,
    data: { _tag: "OutcomeUnknown", reason }
  }
})
