/**
 * Runs the official conformance suite against the host, from `dist/`: every server scenario that each revision
 * requires, and the optional ones that the host supports. One host with default options serves both revisions. A failed
 * check, a warning or a conversation left behind exits with 1. The suite needs Node 22 or later.
 *
 *     npm run build && node test/conformance/server.ts [part of a scenario's name]
 */
import { createSessionHost, type SessionHost } from "mcp-sessions/promise"
import { fixture } from "./server/fixture.ts"
import { runSuite } from "./suite.ts"

/**
 * Required by neither revision. Two more are not run: `server-sse-polling`, since the host keeps no events from which
 * to resume a stream, and those of the tasks extension, which the fixture does not implement.
 */
const OPTIONAL = {
  "2025-11-25": ["server-session-lifecycle", "json-schema-2020-12"],
  "2026-07-28": ["json-schema-2020-12", "http-header-validation", "http-custom-header-server-validation"]
}

const live = new Set<string>()
let created = 0
const host: SessionHost = await createSessionHost({
  server: (connection) => fixture(connection, host.notify),
  conversations: {
    create: ({ id }) => {
      created++
      live.add(id)
    },
    delete: ({ id }) => live.delete(id)
  }
})

try {
  const { url } = await host.listen({ port: 0 })
  await runSuite({ side: "server", args: ["--url", url], optional: (revision) => OPTIONAL[revision] })
} finally {
  await host.shutdown()
}

console.log(`Conversations: ${created} created, ${live.size} left after shutdown`)
if (live.size > 0) process.exitCode = 1
