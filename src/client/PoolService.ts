/** What a pool offers. Users know these types as `SessionPool.Service`, `.Stats`, `.Snapshot`, `.Health` and `.Event`. */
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
  /** A snapshot of each session that this process holds, oldest first. */
  readonly sessions: Effect.Effect<ReadonlyArray<PoolSession>>
  /** What calls have last shown of the server. It sends nothing. */
  readonly health: Effect.Effect<PoolHealth>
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

/** One session, with no credential and no session id. Times are epoch milliseconds. */
export interface PoolSession {
  readonly principal: string | undefined
  readonly conversation: string | undefined
  readonly generation: number
  /** `busy`: a call, a lease or a stream holds it. `draining`: it takes no new callers, and closes after its last. */
  readonly state: "opening" | "idle" | "busy" | "draining" | "lost" | "closing"
  /** Calls whose request is in flight. */
  readonly calls: number
  /** When this process opened or resumed it. While it opens, when that began. */
  readonly openedAt: number
  /** When a call or a lease last began or ended on it. */
  readonly lastUsedAt: number
}

export interface PoolHealth {
  /** `unknown` until a call has shown either. */
  readonly status: "up" | "down" | "unknown"
  /** When `status` last changed, in epoch milliseconds. */
  readonly since: number
  /** With `down`: the latest failure that showed it. */
  readonly error?: SessionError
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
