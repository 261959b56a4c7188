import { Effect } from "effect"
import { SessionStore } from "mcp-sessions"
import { AgentServer, SessionHost } from "mcp-sessions/server"
import { ADVERTISEMENT, type Advertisement, ASK, formatKey, KEY } from "../../../src/protocol/replay.ts"
import { byHeader, captureLogs, gate } from "../support/app.ts"
import { type Answer, Wire } from "../support/wire.ts"

/** Its tool reports progress first if the request has "progress" in it, waits if it has "wait", and echoes. */
export const makeTool = () => {
  const runs: Array<string> = []
  const aborted: Array<string> = []
  const released = gate()
  const server = AgentServer.make({
    name: "agent",
    run: Effect.fnUntraced(function* ({ request, progress }) {
      runs.push(request)
      if (request.includes("progress")) yield* progress("first")
      const waiting = Effect.promise(() => released.opened)
      if (request.includes("wait")) yield* Effect.onInterrupt(waiting, () => Effect.sync(() => aborted.push(request)))
      if (request.includes("progress")) yield* progress("second")
      return request
    })
  })
  return { runs, aborted, release: released.open, server }
}

/** Alice's way to a new host with replay, in revision 2026-07-28. */
export const replayingHost = Effect.fnUntraced(function* (options: SessionHost.Options, store?: SessionStore.Service) {
  const host = SessionHost.make({ replay: true, principal: byHeader, namespace: "app", drainTimeout: 0, ...options })
  const { fetch } = yield* Effect.provide(
    store ? Effect.provideService(host, SessionStore, store) : host,
    captureLogs().layer
  )
  return new Wire(fetch).with({ "x-user": "alice" }).in("modern")
})

export const durableMemory = Effect.map(SessionStore.makeMemory(), (store) => ({ ...store, durable: true }))

export const advertised = async (wire: Wire): Promise<Advertisement> =>
  (await wire.request("server/discover")).result._meta[ADVERTISEMENT]

/** `lead` is how far after the usual time it expires. */
export const newKey = async (wire: Wire, lead = 0): Promise<string> => {
  const { log, time, timeToLive } = await advertised(wire)
  return formatKey(log, time + timeToLive + lead, crypto.randomUUID())
}

export const send = (wire: Wire, key: string, request: string, signal?: AbortSignal): Promise<Answer> =>
  wire.request(
    "tools/call",
    { name: "agent", arguments: { request }, _meta: { [KEY]: key, progressToken: 1 } },
    signal && { signal }
  )

/** The text of the call's result, "did not run", "unknown", or else the status. */
export const verdictOf = ({ status, messages, result, error, text }: Answer): string => {
  if (status !== 200) return status === 409 && messages[0].unrun ? "did not run" : String(status)
  if (error) return error.data?._tag === "OutcomeUnknown" ? "unknown" : error.message
  return text ?? result.response?.result.content[0].text ?? "unknown"
}

export const sent = (...call: Parameters<typeof send>): Promise<string> => send(...call).then(verdictOf)

export const asked = (wire: Wire, key: string): Promise<string> =>
  wire.request(ASK, { _meta: { [KEY]: key } }).then(verdictOf)

export const cancel = (wire: Wire, key: string): Promise<Answer> =>
  wire.post({ jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: 1, _meta: { [KEY]: key } } })
