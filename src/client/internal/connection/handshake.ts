/** Agrees on a revision: by `initialize` up to 2025-11-25, by `server/discover` after it. */
import type { ServerCapabilities } from "@modelcontextprotocol/client"
import { Clock, Effect, Predicate, Result } from "effect"
import { Code, INITIALIZED, type Params } from "../../../protocol/messages.ts"
import { SERVER_INFO_META_KEY } from "../../../protocol/metaKeys.ts"
import { isModern, LATEST_LEGACY_REVISION, LEGACY_REVISIONS, MODERN_REVISION } from "../../../protocol/revisions.ts"
import { isSpec } from "../../../protocol/specTypes.ts"
import { RequestError, type SessionError } from "../../../transport/Failures.ts"
import type { Fault, HttpError } from "../../../transport/internal/channel.ts"
import { isTransient, parseRetryAfter, rpcErrorOf } from "../../../transport/internal/faultTraits.ts"
import { excerpt } from "../../../transport/internal/secrets.ts"
import { keyTermsIn, withoutAdvertisement } from "../replay/keys.ts"
import type { Settings } from "../settings.ts"
import type { Connection } from "./connection.ts"
import type { RequestContext } from "./context.ts"
import { classifyFault, judged, withinSilenceLimit } from "./faults.ts"
import { capabilitiesOf } from "./handlers.ts"
import { type Handshake, readInitializeResult, revisionsNamedIn } from "./handshakeAnswers.ts"

export interface Handshaker {
  /** Leaves what was agreed in `connection.handshake`. */
  readonly handshake: (connection: Connection, context: RequestContext) => Effect.Effect<void, SessionError>
  /** The server has changed its revision, so the next handshake tries both eras again. */
  readonly forgetEra: () => void
}

type Step = Effect.Effect<Handshake, SessionError>

const MISMATCH_ADVICE = "Check the endpoint and its protocol option."
/** The longest wait for a step that a handshake can do without. */
const MAX_PROBE_TIME = 5000
const BUSY_PAUSE = 100
const DATED = /^\d{4}-\d\d-\d\d$/

/** The answers of an HTTP+SSE server to a POST at the URL of its stream. */
const hintsAtHttpSse = (fault: Fault): boolean =>
  fault._tag === "Misdirected" || (fault._tag === "HttpError" && (fault.status === 404 || fault.status === 405))

/** Whether the fallback's GET is the failure to report: an outage or a 401 that a retry may cure, or a server to set right. */
const explainsMore = (fault: Fault): boolean => isTransient(fault) || fault._tag === "Misdirected"

const asksToWait = (fault: Fault): fault is HttpError =>
  fault._tag === "HttpError" && (fault.status === 429 || fault.status === 503)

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
  /** A child has met `server/discover` with silence or its exit, so no other is asked before `initialize`. */
  let ignoresDiscover = false

  const mismatch = (problem: string): RequestError =>
    new RequestError({ reason: "protocol", message: `${name}: ${problem}. ${MISMATCH_ADVICE}` })

  /** Limits a probe to half of the time that the open has left, so that the open can go on without it. */
  const probing = <A>(probe: Effect.Effect<A, Fault>, { timers }: Connection, deadline: number): typeof probe => {
    const millis = Math.min(MAX_PROBE_TIME, (deadline - timers.now()) / 2)
    return timers.limit(probe, millis, () => Effect.fail({ _tag: "Silent", millis, sent: true }))
  }

  /** Sends `initialize`, and once more over HTTP+SSE or for an older revision if the refusal calls for that. */
  const sendInitialize = (
    connection: Connection,
    context: RequestContext,
    deadline: number
  ): Effect.Effect<unknown, Fault> => {
    const { peer, handlers } = context
    const params = peer?.initialize ?? {
      protocolVersion: LATEST_LEGACY_REVISION,
      capabilities: capabilitiesOf(settings, handlers),
      clientInfo
    }
    const ask = (changes?: Params): Effect.Effect<unknown, Fault> =>
      connection.requestRaw("initialize", { ...params, ...changes }, context)

    const overHttpSse = Effect.fnUntraced(function* (refusal: Fault) {
      const { openFallback } = connection.channel
      if (!openFallback || !hintsAtHttpSse(refusal)) return yield* Effect.fail(refusal)
      const opened = yield* Effect.result(probing(openFallback, connection, deadline))
      if (Result.isFailure(opened)) return yield* Effect.fail(explainsMore(opened.failure) ? opened.failure : refusal)
      connection.switchChannel(opened.success)
      return yield* ask()
    })

    const inOlderRevision = (refusal: Fault): Effect.Effect<unknown, Fault> => {
      const named = revisionsNamedIn(refusal)
      const older = LEGACY_REVISIONS.find((each) => each < LATEST_LEGACY_REVISION && named.includes(each))
      const prefersModern = connector.protocol === "auto" && named.includes(MODERN_REVISION)
      if (older === undefined || prefersModern || peer?.isOwnHandshake) return Effect.fail(refusal)
      if (connection.channel.terminate) connection.dropSessionId()
      return ask({ protocolVersion: older })
    }

    return ask().pipe(Effect.catch(overHttpSse), Effect.catch(inOlderRevision))
  }

  const initialize = Effect.fnUntraced(function* (connection: Connection, context: RequestContext, deadline: number) {
    connection.proposeRevision(undefined)
    const answer = yield* judged(sendInitialize(connection, context, deadline), connection, context)
    const handshake = readInitializeResult(answer)
    const replay = keyTermsIn(answer, yield* Clock.currentTimeMillis)
    if (!handshake) return yield* mismatch("the answer to initialize is malformed")
    // Behind a proxy, any legacy revision is accepted, since the client decides whether it can speak it.
    const isForPeer = context.peer?.isOwnHandshake && DATED.test(handshake.revision) && !isModern(handshake.revision)
    if (!isForPeer && !LEGACY_REVISIONS.includes(handshake.revision)) {
      return yield* mismatch(`the server wants revision ${excerpt(handshake.revision, 40)}, which is not supported`)
    }
    connection.proposeRevision(handshake.revision)
    const initialized = withinSilenceLimit(connection.channel.send(INITIALIZED, context.headers), openTimeout)
    yield* Effect.catch(initialized, (fault) => classifyFault(connection, fault, context))
    const agreed = { replay, ...handshake }
    return isForPeer ? { ...agreed, answer: withoutAdvertisement(answer as Params) } : agreed
  })

  /** Gives nothing if the server answers, but does not offer the revision. */
  const askToDiscover = Effect.fnUntraced(function* (connection: Connection, context: RequestContext) {
    connection.proposeRevision(MODERN_REVISION)
    const asked = connection.requestRaw("server/discover", undefined, context)
    const result = yield* Effect.retry(asked, { while: invitesRepeat, times: 1 })
    if (!isSpec("DiscoverResult")(result) || !result.supportedVersions.includes(MODERN_REVISION)) return undefined
    const server = result._meta?.[SERVER_INFO_META_KEY]
    return {
      revision: MODERN_REVISION,
      server: isSpec("Implementation")(server) ? server : undefined,
      capabilities: result.capabilities as ServerCapabilities,
      instructions: result.instructions,
      replay: keyTermsIn(result, yield* Clock.currentTimeMillis)
    }
  })

  const discover = Effect.fnUntraced(function* (connection: Connection, context: RequestContext) {
    const handshake = yield* judged(askToDiscover(connection, context), connection, context)
    return handshake ?? (yield* mismatch(`the server does not offer revision ${MODERN_REVISION}`))
  })

  /**
   * With no session on offer, the newer revision is the better one, if the server has it. `handshake` stands whatever
   * becomes of the probe. A server that chose an older revision is not asked: it has no newer one, and the Python SDK 1.9
   * dies of the question.
   */
  const upgrade = (connection: Connection, context: RequestContext, deadline: number, handshake: Handshake): Step => {
    const isSessionless = connector.kind === "http" && connection.channel.sessionId === undefined
    if (!isSessionless || era === "legacy" || handshake.revision !== LATEST_LEGACY_REVISION) {
      return Effect.succeed(handshake)
    }
    const asked = askToDiscover(connection, context)
    const askAgain = ({ retryAfter }: HttpError): typeof asked => {
      const pause = parseRetryAfter(retryAfter, connection.circumstances(context).now) ?? BUSY_PAUSE
      return pause < MAX_PROBE_TIME ? Effect.delay(asked, pause) : Effect.undefined
    }
    return Effect.match(probing(Effect.catchIf(asked, asksToWait, askAgain), connection, deadline), {
      onSuccess: (newer) => newer ?? handshake,
      onFailure: () => handshake
    })
  }

  /** Asks first in the era of a proxy's client, whatever other clients have found. `otherwise` begins with `initialize`. */
  const inPeersEra = (connection: Connection, context: RequestContext, deadline: number, otherwise: Step): Step => {
    if (!context.peer?.isModern || ignoresDiscover) return otherwise
    return Effect.matchEffect(probing(askToDiscover(connection, context), connection, deadline), {
      onSuccess: (handshake): Step => (handshake ? Effect.succeed(handshake) : otherwise),
      onFailure: ({ _tag }) => {
        ignoresDiscover = connector.kind === "stdio" && (_tag === "Silent" || _tag === "Ended")
        return otherwise
      }
    })
  }

  const negotiate = (connection: Connection, context: RequestContext): Step => {
    const deadline = connection.timers.now() + openTimeout
    const legacy: Step = initialize(connection, context, deadline)
    const modern: Step = discover(connection, context)
    if (connector.protocol !== "auto") return connector.protocol === "legacy" ? legacy : modern
    if (context.peer) return inPeersEra(connection, context, deadline, either(connection, legacy, modern))
    if (era === "modern") return either(connection, modern, legacy)
    const upgraded = Effect.flatMap(legacy, (handshake) => upgrade(connection, context, deadline, handshake))
    return either(connection, upgraded, modern)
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
