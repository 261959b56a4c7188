import { Schema } from "effect"

/** An option is unknown, missing or out of range. Raised at construction; `option` names it. */
export class InvalidConfig extends Schema.TaggedError<InvalidConfig>()("InvalidConfig", {
  reason: Schema.Literals(["unknown", "missing", "invalid"]),
  option: Schema.String,
  message: Schema.String
}) {}

/** No room came free in time, or too many callers were waiting already. Nothing was sent. */
export class PoolExhausted extends Schema.TaggedError<PoolExhausted>()("PoolExhausted", {
  reason: Schema.Literals(["capacity", "concurrency", "waiters"]),
  message: Schema.String
}) {}

/** The pool has shut down, or this session was closed on purpose. Nothing was sent. */
export class PoolClosed extends Schema.TaggedError<PoolClosed>()("PoolClosed", {
  reason: Schema.Literals(["shutdown", "closed"]),
  message: Schema.String
}) {}

/** A `SessionStore` could not answer. It never means that a record is absent. */
export class StoreError extends Schema.TaggedError<StoreError>()("StoreError", {
  reason: Schema.Literals(["unavailable", "timeout", "corrupt", "newer-format", "limit"]),
  message: Schema.String
}) {}
