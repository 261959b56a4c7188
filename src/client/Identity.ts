import type { Endpoint } from "../transport/Endpoint.ts"

/**
 * Whose session a call uses. Calls share a session only if all four parts agree; headers agree whatever their order
 * or the case of their names, and trace and request-id headers do not count.
 *
 * A part that is present must have a value: `{ principal: undefined }` is refused, since it would put a user whose
 * id went missing into the anonymous session.
 */
export interface Identity {
  /** The user. With one, credential headers leave the key, so a rotated token keeps its session. */
  readonly principal?: string
  /** Keeps two chats of one user apart. */
  readonly conversation?: string
  readonly headers?: Endpoint.Headers | undefined
  /** Attaches to a session opened elsewhere. Eviction does not end it, and its loss is reported, not healed. */
  readonly sessionId?: string | undefined
}
