/** Agrees on a revision: by `initialize` up to 2025-11-25, by `server/discover` after it. */
import {
  type Implementation,
  isSpecType,
  LATEST_PROTOCOL_VERSION,
  SERVER_INFO_META_KEY,
  type ServerCapabilities,
  SUPPORTED_PROTOCOL_VERSIONS
} from "@modelcontextprotocol/client"
import { Effect, Predicate } from "effect"
import { Code } from "../../protocol/messages.ts"
import { isModern, MODERN_REVISION } from "../../protocol/revisions.ts"
import { RequestError, type SessionError } from "../../transport/Failures.ts"
import type { Fault } from "../../transport/internal/channel.ts"
import { judge, rpcErrorOf } from "../../transport/internal/judge.ts"
import { excerpt } from "../../transport/internal/secrets.ts"
import { capabilitiesOf } from "./answers.ts"
import type { Connection } from "./connection.ts"
import type { Asker } from "./pending.ts"

export interface Handshake {
  readonly revision?: string | undefined
  readonly server?: Implementation | undefined
  readonly capabilities?: ServerCapabilities | undefined
  readonly instructions?: string | undefined
}

type Step = Effect.Effect<Handshake, SessionError>

const INITIALIZED = JSON.stringify({ jsonrpc: "2.0", method: "notifications/initialized" })

const mismatch = ({ pool }: Connection, problem: string): RequestError =>
  new RequestError({
    reason: "protocol",
    message: `${pool.settings.name}: ${problem}. Check the endpoint and its protocol option.`
  })

const judged = <A>(
  step: Effect.Effect<A, Fault>,
  connection: Connection,
  asker: Asker
): Effect.Effect<A, SessionError> =>
  Effect.mapError(step, (fault) => judge(fault, connection.circumstances(asker)).error)

const initialize = Effect.fnUntraced(function* (
  connection: Connection,
  asker: Asker
): Effect.fn.Return<Handshake, SessionError> {
  const { channel, pool } = connection
  const { clientInfo, requestTimeout } = pool.settings
  channel.revision = undefined
  const params = {
    protocolVersion: LATEST_PROTOCOL_VERSION,
    capabilities: capabilitiesOf(pool.settings, asker.handlers),
    clientInfo
  }
  const result = yield* judged(connection.ask("initialize", params, asker), connection, asker)
  if (!isSpecType.InitializeResult(result)) return yield* mismatch(connection, "the answer to initialize is malformed")
  const { protocolVersion: revision, serverInfo: server, capabilities, instructions } = result
  if (!SUPPORTED_PROTOCOL_VERSIONS.includes(revision) || isModern(revision)) {
    return yield* mismatch(connection, `the server wants revision ${excerpt(revision, 40)}, which is not supported`)
  }
  channel.revision = revision
  yield* channel.send(INITIALIZED, asker.headers).pipe(
    Effect.timeoutOrElse({
      duration: requestTimeout,
      orElse: () => Effect.fail<Fault>({ _tag: "Silent", millis: requestTimeout, sent: true })
    }),
    Effect.catch((fault) => connection.explain(fault, asker))
  )
  return { revision, server, capabilities: capabilities as ServerCapabilities, instructions }
})

/** The server refused the request, and yet lists our revision: it asks for the request again. */
const invitesRepeat = (fault: Fault): boolean => {
  const { code, data } = rpcErrorOf(fault) ?? {}
  const supported = Predicate.isObject(data) ? data.supported : undefined
  return code === Code.unsupportedRevision && Array.isArray(supported) && supported.includes(MODERN_REVISION)
}

const discover = Effect.fnUntraced(function* (
  connection: Connection,
  asker: Asker
): Effect.fn.Return<Handshake, SessionError> {
  connection.channel.revision = MODERN_REVISION
  const asked = Effect.retry(connection.ask("server/discover", undefined, asker), { while: invitesRepeat, times: 1 })
  const result = yield* judged(asked, connection, asker)
  if (!isSpecType.DiscoverResult(result) || !result.supportedVersions.includes(MODERN_REVISION)) {
    return yield* mismatch(connection, `the server does not offer revision ${MODERN_REVISION}`)
  }
  const server = result._meta?.[SERVER_INFO_META_KEY]
  return {
    revision: MODERN_REVISION,
    server: isSpecType.Implementation(server) ? server : undefined,
    capabilities: result.capabilities as ServerCapabilities,
    instructions: result.instructions
  }
})

/** Only a rejection says anything about the era: a 429, a 401 or a cut does not. If both reject, the first counts. */
const either = (connection: Connection, first: Step, second: Step): Step =>
  Effect.catchTag(first, "RequestError", (rejection) =>
    connection.channel.sessionId !== undefined || rejection.reason === "redirect"
      ? Effect.fail(rejection)
      : Effect.catchTag(second, "RequestError", () => Effect.fail(rejection))
  )

export const shakeHands = (connection: Connection, asker: Asker): Step => {
  const { pool, channel } = connection
  const { protocol, kind } = pool.connector
  const legacy = Effect.suspend(() => initialize(connection, asker))
  const modern = Effect.suspend(() => discover(connection, asker))
  if (protocol !== "auto") return protocol === "legacy" ? legacy : modern

  // With no session on offer, the newer revision is the better one, if the server has it.
  const upgraded = (handshake: Handshake): Step =>
    kind === "http" && channel.sessionId === undefined && pool.era !== "legacy"
      ? Effect.catchIf(
          modern,
          (error) => error._tag === "RequestError" || (error._tag === "Unavailable" && error.status === 500),
          () => Effect.succeed(handshake)
        )
      : Effect.succeed(handshake)
  const found =
    pool.era === "modern"
      ? either(connection, modern, legacy)
      : either(connection, Effect.flatMap(legacy, upgraded), modern)
  return Effect.map(found, (handshake) => {
    channel.revision = handshake.revision
    pool.era = isModern(handshake.revision) ? "modern" : "legacy"
    return handshake
  })
}
