import { Schema } from "effect"

/**
 * The host could not do what was asked of it. Its message is fit to show to a client.
 *
 * | Reason | Meaning |
 * |---|---|
 * | `capacity`, `backlog` | There is no room for a new session or conversation. Try again later. |
 * | `store` | The store failed or was slow. Try again later. |
 * | `shutdown` | The host is shutting down. Try again, on another replica or later. |
 * | `gone` | The session or conversation is unknown, has ended, or is someone else's. |
 * | `cancelled`, `lapsed` | The call was cancelled, or its hold could not be renewed. |
 * | `create`, `server` | `conversations.create` or the `server` factory failed. The cause is logged. |
 * | `listen` | The address could not be bound. |
 *
 * ```ts
 * import { Effect } from "effect"
 * import { SessionHost } from "mcp-sessions/server"
 *
 * export const listenAnywhere = SessionHost.use((host) =>
 *   Effect.catchTag(host.listen({ port: 3000 }), "HostError", (error) =>
 *     error.reason === "listen" ? host.listen({ port: 0 }) : Effect.fail(error)
 *   )
 * )
 * ```
 */
export class HostError extends Schema.TaggedError<HostError>()("HostError", {
  reason: Schema.Literals([
    "capacity",
    "backlog",
    "store",
    "shutdown",
    "gone",
    "cancelled",
    "lapsed",
    "create",
    "server",
    "listen"
  ]),
  message: Schema.String
}) {}
