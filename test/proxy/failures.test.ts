/** What the command makes of the failures of real servers. */
import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { inCommandsWords, toClientError } from "../../src/proxy/failures.ts"
import { makeServers } from "../../src/proxy/servers.ts"

const crashing = { command: process.execPath, args: ["-e", 'console.error("bad requestTimeout (1)"); process.exit(3)'] }

const hubOf = (name: string, entry = crashing, timeout?: number) =>
  makeServers({
    target: { servers: { [name]: entry }, skipped: [], isMerged: true },
    credentials: { headers: () => Effect.succeed({}), renew: () => Effect.succeed({}) },
    rules: { allow: undefined, deny: [], idempotent: [] },
    failsFast: true,
    timeout
  })

it.live("a child's own words reach the operator unchanged, and no client", () =>
  Effect.gen(function* () {
    const failure = yield* Effect.flip((yield* hubOf("crm")).server("crm").ping())
    expect(inCommandsWords(failure.message)).toContain("(stderr: bad requestTimeout (1))")
    expect(toClientError(failure, []).message).toMatch(/^crm: .*exited with code 3\. The call did not run/)
  })
)

it.live("a server named hub keeps its name, and the proxy's own refusals have the proxy's", () =>
  Effect.gen(function* () {
    const hub = yield* hubOf("hub")
    const ofServer = yield* Effect.flip(hub.server("hub").ping())
    expect(toClientError(ofServer, []).message).toMatch(/^hub: could not open a session/)
    const ofProxy = yield* Effect.flip(hub.session().callTool("search"))
    expect(toClientError(ofProxy, []).message).toBe(
      'proxy: there is no tool "search". Its name must begin with that of a server in use.'
    )
  })
)

it.live("where a failure is wanted at once, the timeout ends the wait for a child that never answers", () =>
  Effect.gen(function* () {
    const deaf = { command: process.execPath, args: ["-e", "process.stdin.resume()"] }
    const failure = yield* Effect.flip((yield* hubOf("crm", deaf, 200)).server("crm").ping())
    expect(failure).toMatchObject({ _tag: "Unavailable", message: expect.stringContaining(" 200 ms") })
  })
)
