/** Agrees on a revision: by `initialize` up to 2025-11-25, by `server/discover` after it. */
import {
  isSpecType,
  LATEST_PROTOCOL_VERSION,
  SERVER_INFO_META_KEY,
  type ServerCapabilities,
  SUPPORTED_PROTOCOL_VERSIONS
} from "@modelcontextprotocol/client"
import { Effect, Predicate } from "effect"
import { Code } from "../../../protocol/messages.ts"
import { isModern, MODERN_REVISION } from "../../../protocol/revisions.ts"
import { RequestError, type SessionError } from "../../../transport/Failures.ts"
import type { Fault } from "../../../transport/internal/channel.ts"
import { judge, rpcErrorOf } from "../../../transport/internal/judge.ts"
import { excerpt } from "../../../transport/internal/secrets.ts"
import type { Settings } from "../settings.ts"
import type { Connection, Handshake } from "./connection.ts"
import type { RequestContext } from "./context.ts"
import { classifyFault } from "./faults.ts"
import { capabilitiesOf } from "./handlers.ts"

export interface Handshaker {
  /** Leaves what was agreed in `connection.handshake`. */
  readonly handshake: (connection: Connection, context: RequestContext) => Effect.Effect<void, SessionError>
  /** The server has changed its revision, so the next handshake tries both eras again. */
  readonly forgetEra: () => void
}

type Step = Effect.Effect<Handshake, SessionError>

const MISMATCH_ADVICE = "Check the endpoint and its protocol option."
const INITIALIZED = JSON.stringify({ jsonrpc: "2.0", method: "notifications/initialized" })

/** For a step of the handshake that is no request, and so has no limit on silence of its own. */
export const withinOpenTimeout = <R>(step: Effect.Effect<void, Fault, R>, millis: number): typeof step => {
  const silence: Fault = { _tag: "Silent", millis, sent: true }
  return Effect.timeoutOrElse(step, { duration: millis, orElse: () => Effect.fail(silence) })
}

export const judged = <A, R>(
  step: Effect.Effect<A, Fault, R>,
  connection: Connection,
  context: RequestContext
): Effect.Effect<A, SessionError, R> =>
  Effect.mapError(step, (fault) => judge(fault, connection.circumstances(context)).error)

const lacksDiscover = (error: SessionError): boolean =>
  error._tag === "RequestError" || (error._tag === "Unavailable" && error.status === 500)

/** The server refused the request, and yet lists our revision: it asks for the request again. */
const invitesRepeat = (fault: Fault): boolean => {
  const { code, data } = rpcErrorOf(fault) ?? {}
  const supported = Predicate.isObject(data) ? data.supported : undefined
  return code === Code.unsupportedRevision && Array.isArray(supported) && supported.includes(MODERN_REVISION)
}

/** Only a rejection says anything about the era: a 429, a 401 or a cut does not. If both steps are rejected, the first rejection is reported. */
const either = (connection: Connection, first: Step, second: Step): Step =>
  Effect.catchTag(first, "RequestError", (rejection) =>
    connection.channel.sessionId !== undefined || rejection.reason === "redirect"
      ? Effect.fail(rejection)
      : Effect.catchTag(second, "RequestError", () => Effect.fail(rejection))
  )

export const makeHandshaker = (settings: Settings): Handshaker => {
  const { name, clientInfo, openTimeout, connector } = settings
  /** The era in which `protocol: "auto"` last found the endpoint. */
  let era: "legacy" | "modern" | undefined

  const mismatch = (problem: string): RequestError =>
    new RequestError({ reason: "protocol", message: `${name}: ${problem}. ${MISMATCH_ADVICE}` })

  const initialize = Effect.fnUntraced(function* (connection: Connection, context: RequestContext) {
    connection.proposeRevision(undefined)
    const declared = capabilitiesOf(settings, context.handlers)
    const params = { protocolVersion: LATEST_PROTOCOL_VERSION, capabilities: declared, clientInfo }
    const result = yield* judged(connection.requestRaw("initialize", params, context), connection, context)
    if (!isSpecType.InitializeResult(result)) return yield* mismatch("the answer to initialize is malformed")
    const { protocolVersion: revision, serverInfo: server, capabilities, instructions } = result
    if (!SUPPORTED_PROTOCOL_VERSIONS.includes(revision) || isModern(revision)) {
      return yield* mismatch(`the server wants revision ${excerpt(revision, 40)}, which is not supported`)
    }
    connection.proposeRevision(revision)
    const initialized = withinOpenTimeout(connection.channel.send(INITIALIZED, context.headers), openTimeout)
    yield* Effect.catch(initialized, (fault) => classifyFault(connection, fault, context))
    return { revision, server, capabilities: capabilities as ServerCapabilities, instructions }
  })

  const discover = Effect.fnUntraced(function* (connection: Connection, context: RequestContext) {
    connection.proposeRevision(MODERN_REVISION)
    const asked = connection.requestRaw("server/discover", undefined, context)
    const result = yield* judged(Effect.retry(asked, { while: invitesRepeat, times: 1 }), connection, context)
    if (!isSpecType.DiscoverResult(result) || !result.supportedVersions.includes(MODERN_REVISION)) {
      return yield* mismatch(`the server does not offer revision ${MODERN_REVISION}`)
    }
    const server = result._meta?.[SERVER_INFO_META_KEY]
    return {
      revision: MODERN_REVISION,
      server: isSpecType.Implementation(server) ? server : undefined,
      capabilities: result.capabilities as ServerCapabilities,
      instructions: result.instructions
    }
  })

  const negotiate = (connection: Connection, context: RequestContext): Step => {
    const legacy: Step = initialize(connection, context)
    const modern: Step = discover(connection, context)
    if (connector.protocol !== "auto") return connector.protocol === "legacy" ? legacy : modern
    if (era === "modern") return either(connection, modern, legacy)
    // With no session on offer, the newer revision is the better one, if the server has it.
    const upgraded = (handshake: Handshake): Step =>
      connector.kind === "http" && connection.channel.sessionId === undefined && era !== "legacy"
        ? Effect.catchIf(modern, lacksDiscover, () => Effect.succeed(handshake))
        : Effect.succeed(handshake)
    return either(connection, Effect.flatMap(legacy, upgraded), modern)
  }

  return {
    handshake: (connection, context) =>
      Effect.map(negotiate(connection, context), (handshake) => {
        connection.agree(handshake)
        era = isModern(handshake.revision) ? "modern" : "legacy"
      }),
    forgetEra: () => {
      era = undefined
    }
  }
}
