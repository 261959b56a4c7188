import { isInitializeRequest, type JSONRPCMessage } from "@modelcontextprotocol/server"
import { Effect, Exit, type Schema, type Scope } from "effect"
import { MAX_DATA_BYTES, toData } from "../../../core/internal/store/recordFormat.ts"
import type { HostError } from "../../HostError.ts"
import type { Backend } from "../backend/backend.ts"
import { isAboutTask, isRequest } from "../backend/messages.ts"
import { fail } from "../failures.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import type { BackendFactory, OpenOptions, SessionRegistry } from "../session/registry.ts"
import { isNextRound } from "../turn/rounds.ts"
import type { Post } from "./readRequest.ts"
import { type HttpRefusal, invalid, refusal, tooLarge } from "./refusal.ts"
import type { RoundTrip } from "./roundTrip.ts"

type Found = Effect.Effect<HostedSession, HttpRefusal | HostError, Scope.Scope>

/**
 * Finds, loads or creates the session of a POST, or without `post` of a GET or DELETE. The session is in use until the
 * caller's scope closes, except that a GET does not count as use.
 */
export type FindSession = (http: RoundTrip, principal: string | undefined, post?: Post) => Found

/** Takes a new backend through the handshake that its session began with, in this process or another. */
const repeatHandshake = ({ requests }: HostedSession, backend: Backend, params: Schema.JsonObject) =>
  Effect.callback<void, HostError>((resume) =>
    requests.dispatch(backend, [{ jsonrpc: "2.0", id: "replay", method: "initialize", params }], {
      send: () => {},
      end: (response) => {
        if (!response || "error" in response) return resume(fail("gone"))
        backend.accept?.({ jsonrpc: "2.0", method: "notifications/initialized" }, undefined)
        resume(Effect.void)
      }
    })
  )

/** Tasks drain before the sessions do, and meanwhile their clients must be able to poll. */
const isNewWork = (message: JSONRPCMessage): boolean => isRequest(message) && !isAboutTask(message)

const isToolCall = (message: JSONRPCMessage): boolean => isRequest(message) && message.method === "tools/call"

export const makeFindSession = (
  sessions: SessionRegistry,
  backends: BackendFactory,
  isStateless: boolean,
  isDraining: () => boolean
) => {
  const findSession: FindSession = (http, principal, post) => {
    if (isDraining() && post?.messages.some(isNewWork)) return fail("shutdown")
    if (post && (post.era === "modern" || isStateless)) return createForRequest(http, principal, post)
    const id = http.headers["mcp-session-id"]
    if (!id && post?.handshake) return createForHandshake(principal, post.handshake)
    if (!id) return Effect.fail(refusal(400, "Bad Request: Mcp-Session-Id header is required"))
    const options: OpenOptions = { kind: "session", principal, open: reopen }
    if (!post) return http.method === "GET" ? sessions.peekOrLoad(id, options) : sessions.use(id, options)
    // A call that shutdown waits for may itself be waiting for the client's answer, or the client may cancel it.
    const draining = post.messages.some(isRequest) ? undefined : sessions.findDraining(id, options)
    if (draining) return Effect.succeed(draining)
    const isCall = post.messages.some(isToolCall)
    const found = Effect.tap(sessions.use(id, options), ({ owner }) =>
      isCall ? owner.confirmForCall : owner.confirmAlive
    )
    const { handshake } = post
    if (!handshake) return found
    // Some clients answer a 404 with a new handshake, and forget to drop the old id.
    return Effect.matchEffect(found, {
      onSuccess: () => Effect.fail(invalid("the session is initialized already")),
      onFailure: (error) => (error.reason === "gone" ? createForHandshake(principal, handshake) : Effect.fail(error))
    })
  }

  /** A session that lasts for this one POST, and for any task that it starts. */
  const createForRequest = (http: RoundTrip, principal: string | undefined, post: Post): Found => {
    const open: OpenOptions["open"] = (session) =>
      post.era === "modern" ? backends.modernHttp(session, http, post) : backends.legacyHttp(session)
    // A turn that waits for its next round is a task here: it has a seat of its principal's, which may be the last.
    const aboutTask = post.messages.some((message) => isAboutTask(message) || isNextRound(message))
    const options: OpenOptions = { kind: "request", principal, open, isAboutTask: aboutTask }
    return Effect.tap(sessions.create(options), (session) => {
      // Without a session id, leaving is the client's only way to cancel, and it cannot collect the result later.
      http.onGone(() => {
        if (post.era === "modern") {
          http.reply(499, {})
          session.requests.cancel(post.messages.find(isRequest)?.id)
        }
        session.close("closed")
      })
      return Effect.addFinalizer(() => Effect.sync(() => session.requests.afterTasks(() => session.close("closed"))))
    })
  }

  const createForHandshake = (principal: string | undefined, message: JSONRPCMessage): Found => {
    if (!isRequest(message) || !isInitializeRequest(message)) return Effect.fail(invalid("initialize is malformed"))
    const { protocolVersion, capabilities, clientInfo } = message.params
    const handshake = toData({ protocolVersion, capabilities, clientInfo }) as Schema.JsonObject | undefined
    if (!handshake) return Effect.fail(tooLarge("the parameters of initialize", MAX_DATA_BYTES))
    const open: OpenOptions["open"] = (session) => {
      const { record } = session.owner
      // Saved before the client hears of the session, so that its next request may go to any replica.
      const save = record.policy.isShared ? record.save((value) => ({ ...value, handshake })) : Effect.void
      return Effect.tap(backends.legacyHttp(session), save)
    }
    return Effect.tap(sessions.create({ kind: "session", principal, open }), (session) =>
      Effect.addFinalizer((exit) => Effect.sync(() => Exit.isFailure(exit) && session.endEverywhere()))
    )
  }

  /** Rebuilds a session that is not loaded, from its record. */
  const reopen: OpenOptions["open"] = (session) => {
    const { handshake } = session.owner.record.value
    if (!handshake) return fail("gone")
    return Effect.tap(backends.legacyHttp(session), (backend) =>
      backend.restoresItself ? Effect.void : repeatHandshake(session, backend, handshake)
    )
  }

  return findSession
}
