/** What a pool offers. Users know these types as `SessionPool.Service`, `.Stats` and `.Event`. */
import type { Effect, Scope, Stream } from "effect"
import type { SessionError } from "../transport/Failures.ts"
import type { Identity } from "./Identity.ts"
import type { Session } from "./Session.ts"

export interface PoolService {
  /** A cheap handle. Each call borrows the identity's session, and a lost session is replaced. */
  readonly session: (identity?: Identity) => Session
  /** Holds the identity's session until the scope closes. If it is lost, its calls fail with `SessionTerminated`. */
  readonly lease: (identity?: Identity) => Effect.Effect<Session, SessionError, Scope.Scope>
  /** Drains the identity's session for up to `drainTimeout`, ends it on the server, and waits for that. */
  readonly close: (identity?: Identity) => Effect.Effect<void, SessionError>
  /** `close` without the wait: the next call gets a fresh session. */
  readonly invalidate: (identity?: Identity) => Effect.Effect<void, SessionError>
  /** Logout: closes every session of the principal, stored ones too. With no principal, everybody's. */
  readonly closeAll: (filter?: { readonly principal?: string }) => Effect.Effect<void, SessionError>
  readonly stats: Effect.Effect<PoolStats>
  /** Ends at shutdown. A reader that falls 1024 behind loses the oldest, and holds nothing up. */
  readonly events: Stream.Stream<PoolEvent>
}

export interface PoolStats {
  /** `busy` plus `idle`. */
  readonly open: number
  readonly busy: number
  readonly idle: number
  /** Callers that wait for room, for an open or for a permit. */
  readonly waiting: number
  /** How many events of each type there have been. */
  readonly totals: Readonly<Record<PoolEvent["type"], number>>
}

/** Each session has one `opened` or `resumed`, at most one `lost`, and then one `closed`. */
export type PoolEvent = {
  readonly principal: string | undefined
  readonly conversation: string | undefined
  readonly generation: number
} & (
  | { readonly type: "opened"; readonly reason: "fresh" }
  | { readonly type: "resumed"; readonly reason: "stored" | "attached" }
  | { readonly type: "lost"; readonly reason: "forgotten" | "exit" | "disconnected" | "revision" }
  | {
      readonly type: "closed"
      readonly reason: "idle" | "capacity" | "lifetime" | "invalidated" | "closed" | "lost" | "released" | "shutdown"
    }
)
