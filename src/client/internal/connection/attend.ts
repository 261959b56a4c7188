import { Effect } from "effect"
import type { Basics } from "../basics.ts"
import type { Connection } from "./connection.ts"
import type { RequestContext } from "./context.ts"
import { listen } from "./listen.ts"

/** Makes a session that has its handshake ready to hear the server, before its first call. */
export const attend = (
  _parts: Basics<"settings" | "hooks" | "warn">,
  connection: Connection,
  _context: RequestContext
): Effect.Effect<void> => Effect.sync(() => listen(connection))
