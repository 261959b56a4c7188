import type { Transport } from "@modelcontextprotocol/server"
import type { Effect, Scope } from "effect"
import type { HostError } from "../../HostError.ts"
import type { Backend } from "../backend/backend.ts"
import type { ModernPost } from "../http/readRequest.ts"
import type { RoundTrip } from "../http/roundTrip.ts"
import type { HostedSession } from "./hostedSession.ts"

/** The scope closes after the session has, once its last use has ended. */
type Opening = Effect.Effect<Backend, HostError, Scope.Scope>

/** Opens the backend of a session, for each way in which a client reaches the host. */
export interface BackendFactory {
  /** For a session or a stateless POST, up to revision 2025-11-25. */
  readonly legacyHttp: (session: HostedSession) => Opening
  /** For one POST of revision 2026-07-28. */
  readonly modernHttp: (session: HostedSession, http: RoundTrip, post: ModernPost) => Opening
  /** For a transport given to `connect`, whose first requests choose the era. */
  readonly transport: (session: HostedSession, wire: Transport) => Opening
}
