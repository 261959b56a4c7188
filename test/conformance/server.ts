/**
 * Runs the official conformance suite against the host, from `dist/`: every server scenario that each revision
 * requires, and the optional ones that the host supports. One host with default options serves both revisions; replay
 * and tasks have hosts of their own. A failed check, a warning or a conversation left behind exits with 1. The suite
 * needs Node 22 or later.
 *
 *     npm run build && node test/conformance/server.ts [part of a scenario's name]
 */
import { Effect } from "effect"
import type { Connection } from "mcp-sessions/promise"
import { SessionHost } from "mcp-sessions/server"
import { fixture } from "./server/fixture.ts"
import { jobHandlers, jobs, requiredJobs, sdkTasks } from "./server/tasks.ts"
import { runSuite } from "./suite.ts"

/** `tasks-status-notifications` is not among these: the suite has no checks in it. */
const OWN_TASKS = [
  "tasks-lifecycle",
  "tasks-capability-negotiation",
  "tasks-wire-fields",
  "tasks-request-state-removal",
  "tasks-mrtr-input",
  "tasks-request-headers",
  "tasks-dispatch-and-envelope"
]
const SDK_TASKS = ["tasks-required-task-error", "tasks-mrtr-composition"]
const REPLAY = ["server-sse-polling"]

/** Required by neither revision. */
const OPTIONAL = {
  "2025-11-25": ["server-session-lifecycle", "json-schema-2020-12", ...REPLAY],
  "2026-07-28": [
    ...OWN_TASKS,
    ...SDK_TASKS,
    "json-schema-2020-12",
    "http-header-validation",
    "http-custom-header-server-validation"
  ]
}

const live = new Set<string>()
let created = 0
const conversations = {
  create: ({ id }: { readonly id: string }) => {
    created++
    live.add(id)
  },
  delete: ({ id }: { readonly id: string }) => live.delete(id)
}

/** Gives the suite's arguments for a new host. */
const serve = Effect.fnUntraced(function* <R>(optionsOf: (host: () => SessionHost.Service) => SessionHost.Options<R>) {
  const host: SessionHost.Service = yield* SessionHost.make({ ...optionsOf(() => host), conversations })
  return ["--url", (yield* host.listen({ port: 0 })).url]
})

const withFixture = (host: () => SessionHost.Service) => ({
  server: (connection: Connection) => fixture(connection, host().notify)
})

const run = Effect.gen(function* () {
  const args = yield* serve(withFixture)
  const others = [
    { scenarios: REPLAY, args: yield* serve((host) => ({ ...withFixture(host), replay: true })) },
    { scenarios: OWN_TASKS, args: yield* serve(() => ({ server: jobs })) },
    { scenarios: SDK_TASKS, args: yield* serve(() => ({ server: requiredJobs })) }
  ]
  const argsFor = (scenario: string) => others.find(({ scenarios }) => scenarios.includes(scenario))?.args
  yield* Effect.promise(() => runSuite({ side: "server", args, argsFor, optional: (revision) => OPTIONAL[revision] }))
})

await Effect.runPromise(Effect.provide(Effect.scoped(run), jobHandlers)).finally(() => sdkTasks.close())

console.log(`Conversations: ${created} created, ${live.size} left after shutdown`)
if (live.size > 0) process.exitCode = 1
