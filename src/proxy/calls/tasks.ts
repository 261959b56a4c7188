/**
 * Tasks pass as they are where client and server have the same form of them. Otherwise the pool follows the task, and
 * the client sees a plain call.
 */
import { Effect, Predicate, Struct } from "effect"
import type { Attempt } from "../../client/internal/call/model.ts"
import { followsTasksFor } from "../../client/internal/connection/peer.ts"
import { Code, type Params } from "../../protocol/messages.ts"
import { OutcomeUnknown, RequestError, type SessionError } from "../../transport/Failures.ts"
import { serverNameIn } from "../failures.ts"

const NOT_FOUND = "Method not found"

const SAFE_TO_REPEAT: ReadonlySet<string> = new Set(["tasks/get", "tasks/result", "tasks/list"])

/** The options with which a request is passed on. */
export const optionsFor = (method: string): { readonly idempotent: true } | undefined =>
  SAFE_TO_REPEAT.has(method) ? { idempotent: true } : undefined

/** Where tasks do not pass, a session's tasks may be another client's. */
export const refusalOfTaskMethod = ({ call, connection, context }: Attempt): RequestError | undefined =>
  call.operation.method.startsWith("tasks/") && followsTasksFor(context.peer, connection)
    ? new RequestError({ reason: "rpc", code: Code.methodNotFound, message: NOT_FOUND, serverMessage: NOT_FOUND })
    : undefined

/** A client that was not offered the tasks of revision 2025-11-25 gets a plain call, as that revision says. */
export const withoutTask = (params: Params | undefined): Params | undefined =>
  params?.task === undefined ? params : Struct.omit(params, ["task"])

export const isTaskHandle = (result: unknown): boolean =>
  Predicate.hasProperty(result, "task") && Predicate.hasProperty(result.task, "taskId")

const DID_NOT_RUN: ReadonlySet<string> = new Set(["Unavailable", "SessionTerminated", "PoolExhausted", "PoolClosed"])

/** For a request about a call that has begun, such as a task's poll or a next round: no failure may say that nothing ran. */
export const aboutBegunCall = <A>(request: Effect.Effect<A, SessionError>): Effect.Effect<A, SessionError> =>
  Effect.mapError(request, (cause) => {
    if (!DID_NOT_RUN.has(cause._tag)) return cause
    const message = `${serverNameIn(cause.message)}: this request did not reach the server (${cause._tag}). The call that it belongs to may have run: send the request again, and not the call.`
    return new OutcomeUnknown({ reason: "unfinished", message, cause })
  })
