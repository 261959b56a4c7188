/** What a hub offers. Users know these types as members of `SessionHub`. */
import type { Tool } from "@modelcontextprotocol/client"
import type { Effect, Scope, Stream } from "effect"
import type { Identity } from "../client/Identity.ts"
import type { PoolEvent, PoolHealth, PoolSession, PoolStats } from "../client/PoolService.ts"
import type { Session } from "../client/Session.ts"
import type { InvalidConfig } from "../core/Errors.ts"
import type { SessionError } from "../transport/Failures.ts"
import type { Servers } from "./Entry.ts"

export interface HubService {
  /** All of the identity's servers as one session. A tool or prompt is `server__name`, and a resource `server+uri`. */
  readonly session: (identity?: Identity) => Session
  /** One server, with its own names. Its entry's `allow` and `deny` hold here too. */
  readonly server: (name: string, identity?: Identity) => Session
  /** `server`, holding one session until the scope closes. */
  readonly lease: (name: string, identity?: Identity) => Effect.Effect<Session, SessionError, Scope.Scope>
  /** The merged tools, and the servers that are left out of them. It succeeds even if all are. */
  readonly tools: (identity?: Identity) => Effect.Effect<HubTools, SessionError>
  /** Takes new entries. Unchanged servers keep their sessions; changed and removed ones drain in the background. */
  readonly reload: (input?: Reload) => Effect.Effect<void, InvalidConfig | SessionError>
  /** Drains and ends the identity's sessions, on every server or on one. */
  readonly close: (identity?: Identity & { readonly server?: string }) => Effect.Effect<void, SessionError>
  /** Logout: closes every session of the principal, stored ones too. With no principal, everybody's. */
  readonly closeAll: (filter?: {
    readonly principal?: string
    readonly server?: string
  }) => Effect.Effect<void, SessionError>
  readonly stats: Effect.Effect<HubStats>
  /** A snapshot of each session that this process holds, oldest first. */
  readonly sessions: Effect.Effect<ReadonlyArray<PoolSession & { readonly server: string }>>
  /** What calls have last shown of each of the operator's servers, by name. It sends nothing. */
  readonly health: Effect.Effect<Readonly<Record<string, PoolHealth>>>
  /** Ends at shutdown. A reader that falls 1024 behind loses the oldest, and holds nothing up. */
  readonly events: Stream.Stream<HubEvent>
}

interface Reload {
  /** Whose entries these are. Without it, `servers` are the operator's. */
  readonly principal?: string
  /** All of the new entries. Without them, the `servers` function is asked again. */
  readonly servers?: Servers
}

export interface HubTools {
  readonly tools: Array<Tool>
  /** An `InvalidConfig` is that of a user's entry which is bad, or not permitted. */
  readonly unavailable: Array<{ readonly server: string; readonly error: SessionError | InvalidConfig }>
}

/** The figures of all servers together, users' own included. */
export interface HubStats extends PoolStats {
  /** Those of each of the operator's servers, by name. */
  readonly servers: Readonly<Record<string, PoolStats>>
}

export type HubEvent = PoolEvent & { readonly server: string }
