import type * as Sdk from "@modelcontextprotocol/server"
import { Effect } from "effect"
import type { Backend, InboundRequest } from "../backend/backend.ts"
import { isResponse } from "../backend/messages.ts"
import type { HttpRefusal } from "../http/refusal.ts"
import type { RoundTrip } from "../http/roundTrip.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import { checkScopes } from "./scopes.ts"
import { isSdk2 } from "./sdkCopies.ts"
import { ServerIds } from "./serverIds.ts"

/**
 * An SDK server as a backend: the server is connected to this object as its `Transport`. The SDK's own HTTP transport
 * leaves callers hanging when it closes, keeps an entry for every cancelled call, and builds a web stream for each reply.
 */
export class SdkBackend implements Backend, Sdk.Transport {
  sessionId?: string
  /** The server sets these when it connects. */
  onmessage?: Sdk.Transport["onmessage"]
  onclose?: () => void
  onerror?: (error: Error) => void
  revisions: ReadonlyArray<string> | undefined
  private scopeResolver: Sdk.ScopeChallengeHandler | undefined
  private readonly session: HostedSession
  private readonly isSdk1: boolean
  /** Absent for a transport given to `connect`, whose client talks to this server alone. */
  private readonly ids: ServerIds | undefined
  private readonly waiting = new Map<Sdk.RequestId | undefined, (response: Sdk.JSONRPCResponse) => void>()

  constructor(session: HostedSession, server: unknown) {
    const { policy, id } = session.owner.record
    if (policy.kind === "session") this.sessionId = id
    this.session = session
    this.isSdk1 = !isSdk2(server)
    this.ids = policy.kind === "transport" ? undefined : new ServerIds()
  }

  precheck(http: RoundTrip, messages: ReadonlyArray<Sdk.JSONRPCMessage>): Effect.Effect<void, HttpRefusal> {
    return this.scopeResolver ? checkScopes(this.scopeResolver, messages, http.mount.authInfo) : Effect.void
  }

  answer({ message, http, closeStream }: InboundRequest): Effect.Effect<Sdk.JSONRPCResponse> {
    return Effect.callback((resume) => {
      this.waiting.set(message.id, (response) => {
        this.waiting.delete(message.id)
        resume(Effect.succeed(response))
      })
      const extra = http && this.extraOf(http)
      this.onmessage?.(message, closeStream ? { ...extra, closeSSEStream: closeStream } : extra)
      return Effect.sync(() => this.waiting.delete(message.id))
    })
  }

  accept(message: Sdk.JSONRPCMessage, http: RoundTrip | undefined): void {
    const inbound = this.ids ? this.ids.inbound(message) : message
    if (inbound) this.onmessage?.(inbound, http && this.extraOf(http))
  }

  async start(): Promise<void> {}

  async send(message: Sdk.JSONRPCMessage, { relatedRequestId: id }: Sdk.TransportSendOptions = {}): Promise<void> {
    const { requests } = this.session
    if (isResponse(message)) this.waiting.get(message.id)?.(message)
    else if (this.ids) await requests.send(this.ids.outbound(message), id)
    // A transport stays open after a request has ended, so what relates to that request is still sent.
    else await requests.send(message, requests.get(id) && id)
  }

  /** The server has closed its own session, which must then end on every replica. */
  async close(): Promise<void> {
    this.session.endEverywhere()
  }

  setSupportedProtocolVersions(revisions: Array<string>): void {
    this.revisions = revisions
  }

  setScopeChallengeResolver(resolver: Sdk.ScopeChallengeHandler): void {
    this.scopeResolver = resolver
  }

  /** What the server's handlers are told of the HTTP request. */
  private extraOf(http: RoundTrip): Sdk.MessageExtraInfo {
    const { authInfo } = http.mount
    const request = http.request()
    if (!this.isSdk1) return authInfo ? { request, authInfo } : { request }
    const requestInfo = { headers: http.headers, url: new URL(request.url) }
    return { request, authInfo, requestInfo } as Sdk.MessageExtraInfo
  }
}
