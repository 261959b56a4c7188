/** A `Task`, whose members are calls of the session that gave it. */
import { randomUUID } from "node:crypto"
import type { CallToolResult } from "@modelcontextprotocol/client"
import { Effect, Predicate, type Result, Struct } from "effect"
import { Code, type Params } from "../../../protocol/messages.ts"
import { hasEnded, isTaskStatus } from "../../../protocol/tasks.ts"
import { InvalidResult, type SessionError } from "../../../transport/Failures.ts"
import type { Session } from "../../Session.ts"
import type { Run } from "../call/model.ts"
import { aboutTask } from "./outcomes.ts"

/** What the start of a task gives: the task's id, or else the result with which the server answered at once. */
type Started = { readonly taskId: string } | Params

/** Options that are no object are left for the call to refuse. */
const amend = (options: unknown, change: (given: Params) => Params): unknown =>
  options === undefined || Predicate.isObject(options) ? change(options ?? {}) : options

/** `tool` names it in a `ToolError`, where that is known. */
export const taskOf = (poolName: string, run: Run, id: string, options: unknown, tool?: string): Session.Task => {
  const ask = (method: string): Effect.Effect<Params, SessionError> =>
    run(
      { kind: "raw", method, params: { taskId: id } },
      amend(options, (given) => ({ ...Struct.omit(given, ["schema", "onProgress"]), idempotent: true }))
    )

  const status = Effect.flatMap(ask("tasks/get"), (result) => {
    if (isTaskStatus(result.status)) return Effect.succeed(result.status)
    const message = `${poolName}: the task has no valid status.`
    return Effect.fail(new InvalidResult({ reason: "malformed", message, result }))
  })

  // Revision 2025-11-25 refuses to cancel a task that has ended, with the code that it has for an unknown one.
  const cancel = Effect.catchTag(Effect.asVoid(ask("tasks/cancel")), "RequestError", (refusal) =>
    refusal.code === Code.invalidParams
      ? Effect.flatMap(status, (now) => (hasEnded(now) ? Effect.void : Effect.fail(refusal)))
      : Effect.fail(refusal)
  )

  const result = run<CallToolResult>(
    { kind: "tool", task: "wait", method: "tasks/result", params: { taskId: id, name: tool } },
    amend(options, (given) => ({ ...given, timeout: given.timeout ?? Infinity, idempotent: true }))
  )

  const told = Effect.mapError((error: SessionError) => aboutTask(poolName, error))
  return { id, status: told(status), result: told(result), cancel: told(cancel) }
}

/** The `Task` for a call that the server answered at once. Its id is made up here. */
const endedTask = (outcome: Result.Result<CallToolResult, SessionError>): Session.Task => ({
  id: randomUUID(),
  status: Effect.succeed("completed"),
  result: Effect.fromResult(outcome),
  cancel: Effect.void
})

export const startTask = Effect.fnUntraced(function* (
  poolName: string,
  run: Run,
  params: { readonly name: string; readonly arguments: Params },
  options: unknown
): Effect.fn.Return<Session.Task, SessionError> {
  const started = yield* Effect.result(
    run<Started>({ kind: "tool", task: "start", method: "tools/call", params }, options)
  )
  if (started._tag === "Failure" && started.failure._tag !== "ToolError") return yield* started.failure
  if (started._tag === "Failure" || "content" in started.success) {
    return endedTask(started as Result.Result<CallToolResult, SessionError>)
  }
  // The time limit was that of the start.
  const later = amend(options, (given) => Struct.omit(given, ["timeout"]))
  return taskOf(poolName, run, String(started.success.taskId), later, params.name)
})
