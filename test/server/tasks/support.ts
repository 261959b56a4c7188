import { Deferred, Effect } from "effect"
import { AgentServer, type SessionHost } from "mcp-sessions/server"
import { byHeader } from "../support/app.ts"
import { cluster } from "../support/cluster.ts"
import { type Answer, ENVELOPE, read, type Wire } from "../support/wire.ts"

export const ERAS = ["legacy", "modern"] as const
export type Era = (typeof ERAS)[number]

const CAPABILITIES = { elicitation: {}, extensions: { "io.modelcontextprotocol/tasks": {} } }
const FORM = { type: "object", properties: { name: { type: "string" } } } as const

/** Sends a request of revision 2026-07-28 that declares the extension. */
export const modern = async (wire: Wire, method: string, params: any): Promise<Answer> => {
  const headers = {
    "mcp-protocol-version": "2026-07-28",
    "mcp-method": method,
    "mcp-name": params.name ?? params.taskId
  }
  const _meta = { ...ENVELOPE, "io.modelcontextprotocol/clientCapabilities": CAPABILITIES }
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params: { ...params, _meta } })
  return read(await wire.raw({ headers, body }))
}

/** A user's client on one replica, in a session of its own where the era has them. */
export const clientOf = Effect.fnUntraced(function* (replica: { wire: Wire }, era: Era, user = "alice") {
  const base = replica.wire.with({ "x-user": user })
  const wire = era === "legacy" ? yield* Effect.promise(() => base.open()) : base
  const send = (method: string, params: object) =>
    Effect.promise(() => (era === "legacy" ? wire.request(method, params) : modern(wire, method, params)))
  const call = (request: unknown, more = {}) =>
    send("tools/call", { name: "agent", arguments: { request, ...more }, task: {} })
  const get = (taskId: string) => send("tasks/get", { taskId })
  return {
    wire,
    send,
    call,
    get,
    start: (request: unknown, more = {}) =>
      Effect.map(call(request, more), ({ result }): string => (result.task ?? result).taskId),
    status: (taskId: string) => Effect.map(get(taskId), ({ result, error }) => result?.status ?? error.message),
    outcome: (taskId: string) =>
      era === "legacy"
        ? Effect.map(send("tasks/result", { taskId }), ({ result, error }) => result ?? error)
        : Effect.map(get(taskId), ({ result }) => result.result ?? result.error)
  }
})

/** Two replicas of an agent with tasks. A request that begins with "wait" runs until `release`. */
export const taskCluster = Effect.fnUntraced(function* (
  options: Partial<SessionHost.Options> = {},
  agent: Partial<AgentServer.Options> = {}
) {
  const runs: Array<string> = []
  const stopped: Array<string> = []
  const released = Deferred.makeUnsafe<void>()
  const run = Effect.fnUntraced(function* ({ request, elicit, progress }: AgentServer.Turn) {
    runs.push(request)
    if (request === "fail") return yield* Effect.fail("It went wrong.")
    if (request.startsWith("large")) return "é".repeat(Number(request.slice(6)))
    if (request === "ask") return String((yield* elicit({ message: "Who?", requestedSchema: FORM })).content?.name)
    if (!request.startsWith("wait")) return request
    yield* progress({ progress: 1, total: 2, message: "half" })
    yield* Effect.onInterrupt(Deferred.await(released), () => Effect.sync(() => stopped.push(request)))
    return request
  })
  const server = AgentServer.make({ name: "agent", run, task: { timeToLive: "2 minutes" }, ...agent })
  const made = yield* cluster({ server, principal: byHeader, ...options })
  const taskRecords = made.records("tasks")
  return { ...made, server, runs, stopped, taskRecords, release: Deferred.succeed(released, undefined) }
})
