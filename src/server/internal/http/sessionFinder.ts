import { isInitializeRequest, type JSONRPCMessage } from "@modelcontextprotocol/server"
import { Effect, Exit, type Schema, type Scope } from "effect"
import { MAX_DATA_BYTES, toData } from "../../../core/internal/store/recordFormat.ts"
import type { HostError } from "../../HostError.ts"
import type { Backend } from "../backend/backend.ts"
import type { BackendFactory } from "../backend/factory.ts"
import { isRequest } from "../backend/messages.ts"
import { fail } from "../failures.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import type { OpenOptions, SessionRegistry } from "../session/registry.ts"
import type { AuthenticatedRequest } from "./authenticate.ts"
import type { LegacyPost, Post } from "./post.ts"
import { type HttpRefusal, invalid, refusal, tooLarge } from "./refusal.ts"

type Found = Effect.Effect<HostedSession, HttpRefusal | HostError, Scope.Scope>

const missingId = (): Found => Effect.fail(refusal(400, "Bad Request: Mcp-Session-Id header is required"))

/** Takes a new backend through the handshake that its session began with, in this process or another. */
const replay = ({ requests }: HostedSession, backend: Backend, params: Schema.JsonObject) =>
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

/** Finds, loads or creates the session of an HTTP request. The session is in use until the caller's scope closes. */
export class SessionFinder {
  private readonly sessions: SessionRegistry
  private readonly backends: BackendFactory
  private readonly isStateless: boolean

  constructor(sessions: SessionRegistry, backends: BackendFactory, isStateless: boolean) {
    this.sessions = sessions
    this.backends = backends
    this.isStateless = isStateless
  }

  forPost(request: AuthenticatedRequest, post: Post): Found {
    if (post.era === "modern" || this.isStateless) return this.createForRequest(request, post)
    const id = request.http.headers["mcp-session-id"]
    if (id) return this.useExisting(id, request, post)
    return post.handshake ? this.createForHandshake(request, post.handshake) : missingId()
  }

  /** A GET stream does not count as use. */
  forGet({ http, principal }: AuthenticatedRequest): Found {
    const id = http.headers["mcp-session-id"]
    return id ? this.sessions.peekOrLoad(id, this.reopening(principal)) : missingId()
  }

  forDelete({ http, principal }: AuthenticatedRequest): Found {
    const id = http.headers["mcp-session-id"]
    return id ? this.sessions.use(id, this.reopening(principal)) : missingId()
  }

  private useExisting(id: string, { principal }: AuthenticatedRequest, { messages, handshake }: LegacyPost): Found {
    const options = this.reopening(principal)
    // A call that shutdown waits for may itself be waiting for the client's answer, or the client may cancel it.
    const draining = messages.some(isRequest) ? undefined : this.sessions.findDraining(id, options)
    const found = draining
      ? Effect.succeed(draining)
      : Effect.tap(this.sessions.use(id, options), ({ owner }) => owner.confirmAlive)
    return handshake ? Effect.andThen(found, Effect.fail(invalid("the session is initialized already"))) : found
  }

  private createForHandshake({ principal }: AuthenticatedRequest, message: JSONRPCMessage): Found {
    if (!isRequest(message) || !isInitializeRequest(message)) return Effect.fail(invalid("initialize is malformed"))
    const { protocolVersion, capabilities, clientInfo } = message.params
    const handshake = toData({ protocolVersion, capabilities, clientInfo }) as Schema.JsonObject | undefined
    if (!handshake) return Effect.fail(tooLarge("the parameters of initialize", MAX_DATA_BYTES))
    const open: OpenOptions["open"] = (session) => {
      const { record } = session.owner
      // Saved before the client hears of the session, so that its next request may go to any replica.
      const save = record.isShared ? record.save((value) => ({ ...value, handshake })) : Effect.void
      return Effect.tap(this.backends.legacyHttp(session), save)
    }
    return Effect.tap(this.sessions.create({ kind: "session", principal, open }), (session) =>
      Effect.addFinalizer((exit) => Effect.sync(() => Exit.isFailure(exit) && session.abandon()))
    )
  }

  /** A session that lasts for this one POST. */
  private createForRequest({ http, principal }: AuthenticatedRequest, post: Post): Found {
    const open: OpenOptions["open"] = (session) =>
      post.era === "modern" ? this.backends.modernHttp(session, http, post) : this.backends.legacyHttp(session)
    return Effect.tap(this.sessions.create({ kind: "request", principal, open }), (session) => {
      // Without a session id, leaving is the client's only way to cancel, and it cannot collect the result later.
      http.onGone(() => {
        if (post.era === "modern") {
          http.reply(499, {})
          session.requests.cancel(post.messages.find(isRequest)?.id)
        }
        session.close("closed")
      })
      return Effect.addFinalizer(() => Effect.sync(() => session.close("closed")))
    })
  }

  /** A session that is not loaded is rebuilt from its record. */
  private reopening(principal: string | undefined): OpenOptions {
    const open: OpenOptions["open"] = (session) => {
      const { handshake } = session.owner.record.value
      if (!handshake) return fail("gone")
      return Effect.tap(this.backends.legacyHttp(session), (backend) => replay(session, backend, handshake))
    }
    return { kind: "session", principal, open }
  }
}
