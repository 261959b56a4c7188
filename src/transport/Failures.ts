/** The tag of a failure says what happened to the call that got it. None holds a credential or a whole session id. */
import type { CallToolResult } from "@modelcontextprotocol/client"
import { Predicate, Schema } from "effect"
import type { PoolClosed, PoolExhausted } from "../core/Errors.ts"

const ChildExit = Schema.Struct({
  code: Schema.NullOr(Schema.Finite),
  signal: Schema.NullOr(Schema.String),
  /** The tail of what it wrote to stderr, with `env` values masked. */
  stderr: Schema.String
})

/** The tool ran and answered with `isError`. The session is kept. */
export class ToolError extends Schema.TaggedError<ToolError>()("ToolError", {
  reason: Schema.Literal("tool"),
  message: Schema.String,
  tool: Schema.String,
  result: Schema.declare((input): input is CallToolResult => Predicate.isObject(input))
}) {}

/** The reply cannot be used. Assume that the tool ran. */
export class InvalidResult extends Schema.TaggedError<InvalidResult>()("InvalidResult", {
  reason: Schema.Literals(["malformed", "too-large", "schema", "too-many-pages", "too-many-rounds"]),
  message: Schema.String,
  /** The result that was refused, as it came, if the reply had one. */
  result: Schema.optional(Schema.Unknown)
}) {}

/** The request was rejected, by the server or before it was sent. Sending it again would not help. */
export class RequestError extends Schema.TaggedError<RequestError>()("RequestError", {
  reason: Schema.Literals(["rpc", "http", "redirect", "protocol", "identity", "arguments", "too-large"]),
  message: Schema.String,
  /** The HTTP status. */
  status: Schema.optional(Schema.Finite),
  /** The JSON-RPC error code. */
  code: Schema.optional(Schema.Finite),
  /** The JSON-RPC error data. */
  data: Schema.optional(Schema.Unknown),
  /** The JSON-RPC error's own message, with secrets masked. */
  serverMessage: Schema.optional(Schema.String)
}) {}

/** The session is gone, and this call did not run. */
export class SessionTerminated extends Schema.TaggedError<SessionTerminated>()("SessionTerminated", {
  reason: Schema.Literals(["forgotten", "exit", "disconnected", "revision", "no-affinity", "attached"]),
  message: Schema.String,
  /** How many calls that are not safe to repeat had run, or may have, under the same lease, or in the `Retry.workflow` that failed. */
  completedCalls: Schema.Finite,
  exit: Schema.optional(ChildExit)
}) {}

/** The server cannot take the call now. It did not run. */
export class Unavailable extends Schema.TaggedError<Unavailable>()("Unavailable", {
  reason: Schema.Literals(["connect", "spawn", "open", "rate-limited", "overloaded", "timeout", "store"]),
  message: Schema.String,
  status: Schema.optional(Schema.Finite),
  /** What `Retry-After` asked for, in milliseconds. */
  retryAfter: Schema.optional(Schema.Finite),
  exit: Schema.optional(ChildExit),
  /** The system's code for a connection that failed, such as `ECONNREFUSED` or `CERT_HAS_EXPIRED`. */
  code: Schema.optional(Schema.String)
}) {}

/** The credentials were refused. The call did not run, and the session is kept. */
export class Unauthorized extends Schema.TaggedError<Unauthorized>()("Unauthorized", {
  reason: Schema.Literals(["unauthenticated", "forbidden", "insufficient-scope", "login-required"]),
  message: Schema.String,
  status: Schema.Finite,
  /** The scope that the server asks for. */
  scope: Schema.optional(Schema.String),
  resourceMetadataUrl: Schema.optional(Schema.String),
  /** With `login-required`: where to send the person. */
  authorizationUrl: Schema.optional(Schema.String)
}) {}

/** The request was sent and no answer came. The tool may have run. */
export class OutcomeUnknown extends Schema.TaggedError<OutcomeUnknown>()("OutcomeUnknown", {
  reason: Schema.Literals(["cut", "timeout", "server-error", "exit", "closed", "unfinished"]),
  message: Schema.String,
  status: Schema.optional(Schema.Finite),
  exit: Schema.optional(ChildExit),
  /** With `unfinished`: what stopped a call that had already begun to run. */
  cause: Schema.optional(Schema.Defect())
}) {}

/** One of your callbacks failed; `reason` names it. The call did not run. */
export class HookError extends Schema.TaggedError<HookError>()("HookError", {
  reason: Schema.Literals(["headers", "meta", "env", "onOpen", "onUnauthorized", "authProvider"]),
  message: Schema.String,
  cause: Schema.Defect()
}) {}

/** Every way in which a call can fail. */
export type SessionError =
  | ToolError
  | InvalidResult
  | RequestError
  | SessionTerminated
  | Unavailable
  | Unauthorized
  | OutcomeUnknown
  | HookError
  | PoolExhausted
  | PoolClosed
