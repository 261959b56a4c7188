import type { Latch, Semaphore } from "effect"
import type { Leases } from "../../core/internal/lease/leases.ts"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { Timers } from "../../core/internal/timers.ts"
import type { SessionError, SessionTerminated } from "../../transport/Failures.ts"
import type { Connector } from "../../transport/internal/channel.ts"
import type { Session } from "../Session.ts"
import type { Backoff } from "./backoff.ts"
import type { Churn } from "./churn.ts"
import type { Purges } from "./closing.ts"
import type { Connection } from "./connection.ts"
import type { Credentials } from "./credentials.ts"
import type { Permits } from "./gate.ts"
import type { Asker } from "./pending.ts"
import type { Retention } from "./retention.ts"
import type { Settings } from "./settings.ts"
import type { Telemetry } from "./telemetry.ts"

/** What the sessions and calls of one pool share. */
export interface Pool {
  readonly settings: Settings
  readonly supervisor: Supervisor
  readonly timers: Timers
  readonly connector: Connector
  readonly leases: Leases<string, Connection, SessionError>
  readonly permits: Permits
  readonly credentials: Credentials
  readonly backoff: Backoff
  readonly churn: Churn
  readonly telemetry: Telemetry
  readonly retention: Retention | undefined
  readonly purges: Purges
  /** The sessions that have been announced and are not closed yet. */
  readonly live: Set<Connection>
  /** Bounds the DELETE requests in flight. */
  readonly endings: Semaphore.Semaphore
  /** Opens when shutdown begins. */
  readonly stopping: Latch.Latch
  /** Which era `auto` found the endpoint to be in. */
  era: "legacy" | "modern" | undefined
  /** A session for `onOpen` and handlers: pinned, with no permit, and with the asker's headers. */
  readonly innerSession: (connection: Connection, asker: Asker) => Session
  readonly onLost: (connection: Connection, error: SessionTerminated) => void
}
