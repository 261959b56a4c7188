import { Schema } from "effect"

/**
 * A turn's `elicit` got no answer. A user who declines has answered: that is a result, and no error.
 *
 * | Reason | Meaning |
 * |---|---|
 * | `unsupported` | The client has not declared this mode of elicitation, or has no session in which to answer. |
 * | `failed` | The question did not reach the client, or the client gave an error or an answer that does not fit. |
 * | `timeout` | The client of a session did not answer within 10 minutes. |
 * | `capacity` | Too many turns are waiting for their next round. |
 * | `cancelled` | The turn was aborted, or has ended. |
 *
 * ```ts
 * import { Effect } from "effect"
 * import type { AgentServer } from "mcp-sessions/server"
 *
 * export const confirm = ({ elicit }: AgentServer.Turn, message: string) =>
 *   elicit({ message, requestedSchema: { type: "object", properties: {} } }).pipe(
 *     Effect.map(({ action }) => action === "accept"),
 *     Effect.catchTag("ElicitationError", () => Effect.succeed(false))
 *   )
 * ```
 */
export class ElicitationError extends Schema.TaggedError<ElicitationError>()("ElicitationError", {
  reason: Schema.Literals(["unsupported", "failed", "timeout", "capacity", "cancelled"]),
  message: Schema.String,
  cause: Schema.optional(Schema.Unknown)
}) {}
