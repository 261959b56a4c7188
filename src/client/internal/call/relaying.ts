/** What a relay or a proxy needs of a pool, besides an `Interceptor` for its calls. */
import { Context } from "effect"
import type { Session } from "../../Session.ts"
import type { Connection } from "../connection/connection.ts"
import type { Peer } from "../connection/peer.ts"

/** Gives a server's notification as the caller must see it. */
export type Translate = (notification: Session.Notification) => Session.Notification

/** A hub sets it, to put the merged session's URIs and task ids into the notifications of the session that a call uses. */
export const Translation = Context.Reference<Translate | undefined>("mcp-sessions/Translation", {
  defaultValue: () => undefined
})

/** Read from the context in which a pool is made. It is given each new session, before the server can say anything. */
export const OnConnect = Context.Reference<((connection: Connection, opener: Peer | undefined) => void) | undefined>(
  "mcp-sessions/OnConnect",
  { defaultValue: () => undefined }
)
