/** One replica, as a child of `main.ts`, which gives it the folder that all replicas share. */
import { join } from "node:path"
import { createSessionHost } from "mcp-sessions/promise"
import { serveBrowsers } from "./browsers.ts"

const [folder] = process.argv.slice(2)
if (!folder) throw new Error("Usage: replica.ts FOLDER")

const host = await createSessionHost({
  ...serveBrowsers(join(folder, "profiles")),
  store: `sqlite:${join(folder, "sessions.db")}`,
  namespace: "browsers",
  // This bounds the browsers of a replica too.
  capacity: 8,
  // Short, so that the example need not wait long for what has expired.
  idleTimeToLive: "15 seconds",
  reaper: { sweepInterval: "1 second", holdTimeToLive: "10 seconds" },
  drainTimeout: "30 seconds"
})

const stop = (): Promise<void> => host.shutdown().then(() => process.exit())
for (const event of ["SIGINT", "SIGTERM", "disconnect"]) process.once(event, stop)

process.send?.((await host.listen({ port: 0 })).url)
