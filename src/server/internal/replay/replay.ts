/** Puts the option `replay` together. It works on the way of a POST to any backend, and knows nothing of servers. */
import type { JSONRPCMessage } from "@modelcontextprotocol/server"
import { Effect, Option, type Scope } from "effect"
import { boundedStore } from "../../../core/internal/store/boundedStore.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { SessionStore } from "../../../core/SessionStore.ts"
import { ADVERTISEMENT, type Advertisement } from "../../../protocol/replay.ts"
import { isRequest } from "../backend/messages.ts"
import type { Outbox } from "../backend/outbox.ts"
import { makeKeepAlive } from "../http/httpOutbox.ts"
import type { CommonSettings } from "../settings.ts"
import type { Telemetry } from "../telemetry.ts"
import { makeWhileConnected } from "./followers.ts"
import { replaySpaceOf } from "./format.ts"
import { type AdmitKeyed, advertisementOf, makeAdmitKeyed } from "./keys.ts"
import { makeMemoryLog } from "./memoryLog.ts"
import { makeStoreLog } from "./storeLog.ts"
import { makeStreams, type Streams } from "./streams.ts"

export interface Replay extends Streams {
  readonly admit: AdmitKeyed
  /** For a handshake: gives the function that makes its outbox add the advertisement to the result. */
  readonly advertising: (
    messages: ReadonlyArray<JSONRPCMessage>
  ) => Effect.Effect<(outbox: Outbox) => Outbox> | undefined
}

const isHandshake = (message: JSONRPCMessage | undefined): boolean =>
  message !== undefined &&
  isRequest(message) &&
  (message.method === "initialize" || message.method === "server/discover")

const advertisingIn = (outbox: Outbox, advertisement: Advertisement): Outbox => ({
  send: (message) => outbox.send(message),
  end: (response, retryableError) => {
    if (!response || !("result" in response)) return outbox.end(response, retryableError)
    const _meta = { ...response.result._meta, [ADVERTISEMENT]: advertisement }
    outbox.end({ ...response, result: { ...response.result, _meta } }, retryableError)
  }
})

/** Gives nothing if replay is off. Make it before the session registries, so that it outlasts their calls. */
export const makeReplay = Effect.fnUntraced(function* (
  settings: CommonSettings,
  given: Option.Option<SessionStore.Service>,
  { supervisor, telemetry }: { readonly supervisor: Supervisor; readonly telemetry: Pick<Telemetry, "storeFailed"> }
): Effect.fn.Return<Replay | undefined, never, Scope.Scope> {
  const { replay, namespace = "", storeTimeout, reaper, capacity } = settings
  if (!replay) return undefined
  const { timeToLive } = replay
  const store = Option.getOrUndefined(given)
  const space = store?.durable && { store: boundedStore(store, storeTimeout), space: replaySpaceOf(namespace) }
  const log = space
    ? yield* makeStoreLog(replay, settings, space, supervisor, telemetry.storeFailed)
    : makeMemoryLog(replay, reaper.sweepInterval, supervisor)
  const keepAlive = makeKeepAlive(supervisor)
  const whileConnected = makeWhileConnected(capacity)

  // While the store has never answered, the id is none of its own. The refusal of the first key brings the right one.
  const advertise = Effect.match(log.estimate, {
    onSuccess: (standing) => advertisementOf(standing, timeToLive),
    onFailure: () => ({ log: "unknown", timeToLive, time: supervisor.clock.currentTimeMillisUnsafe() })
  }).pipe(Effect.map((advertisement) => (outbox: Outbox) => advertisingIn(outbox, advertisement)))

  return {
    ...makeStreams(log, keepAlive, whileConnected),
    admit: makeAdmitKeyed(log, timeToLive, keepAlive, whileConnected),
    advertising: (messages) => (messages.length === 1 && isHandshake(messages[0]) ? advertise : undefined)
  }
})
