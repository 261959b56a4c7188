/**
 * Tasks pass as they are where client and server have the same form of them. Otherwise the pool follows the task, and
 * the client sees a plain call.
 */
import { Predicate, Struct } from "effect"
import type { Params } from "../../protocol/messages.ts"
import { NOT_FOUND } from "../../server/internal/backend/answers.ts"
import { RequestError } from "../../transport/Failures.ts"
import type { Sender } from "./caller.ts"

const SAFE_TO_REPEAT: ReadonlySet<string> = new Set(["tasks/get", "tasks/result", "tasks/list"])

/** The options with which a request is passed on. */
export const optionsFor = (method: string): { readonly idempotent: true } | undefined =>
  SAFE_TO_REPEAT.has(method) ? { idempotent: true } : undefined

/** The two forms of tasks do not mix, and those of a session that clients share may be another's. */
export const refusalOfTaskMethod = (
  method: string,
  { isModern, client }: Sender,
  server: { readonly isModern: boolean }
): RequestError | undefined =>
  method.startsWith("tasks/") && !(server.isModern ? isModern : client.isOwner)
    ? new RequestError({ reason: "rpc", ...NOT_FOUND, serverMessage: NOT_FOUND.message })
    : undefined

/** A client that was not offered the tasks of revision 2025-11-25 gets a plain call, as that revision says. */
export const withoutTask = (params: Params | undefined): Params | undefined =>
  params?.task === undefined ? params : Struct.omit(params, ["task"])

export const isTaskHandle = (result: unknown): boolean =>
  Predicate.hasProperty(result, "task") && Predicate.hasProperty(result.task, "taskId")
