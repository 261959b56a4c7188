/** One session with a server. It decides which client gets each of its messages, and gives none what may be another's. */
import { createHash, randomUUID } from "node:crypto"
import { SUBSCRIPTION_ID_META_KEY } from "@modelcontextprotocol/client"
import { Effect, type Fiber, Predicate } from "effect"
import type { Translate } from "../../client/internal/call/relaying.ts"
import type { Connection } from "../../client/internal/connection/connection.ts"
import type { Peer, PeerReceiver } from "../../client/internal/connection/peer.ts"
import { listenerOf } from "../../client/internal/listening/listener.ts"
import { Recent } from "../../client/internal/recent.ts"
import { isWithin } from "../../client/internal/session/streams.ts"
import type { Session } from "../../client/Session.ts"
import { Code, idKey, type Params, type RpcError } from "../../protocol/messages.ts"
import { withoutMeta } from "../../protocol/modern.ts"
import type { Client } from "../clients/client.ts"
import type { Caller, Sender } from "./caller.ts"
import { Callers } from "./callers.ts"
import { isWanted } from "./logLevels.ts"

/** A client that uses the session. */
export interface Member {
  readonly client: Client
  readonly link: Link
  /** Set once the client has reached this server through the merged session. */
  translate: Translate | undefined
  /** The resources that the session has been asked to report on, for this client. */
  readonly uris: Set<string>
  /** Brings the session up to what the client has asked for, while it runs. */
  restoring: Fiber.Fiber<void> | undefined
  /** Whether one of its calls has got as far as being sent. */
  hasJoined: boolean
  /** With `--on-lost fail`: it has been told of a loss, but none of its calls has failed for it yet. */
  awaitsReport: boolean
  /** With `--on-lost fail`: the calls up to this `sequence` counted on an earlier session. */
  failsUpTo: number
}

const LOG = "notifications/message"
const UPDATED = "notifications/resources/updated"
const LIST_CHANGED = /^notifications\/\w+\/list_changed$/

/** For how many of a session's latest tasks progress is passed on. */
const MAX_TASK_TOKENS = 1024

const AMBIGUOUS_CLIENT: RpcError = {
  code: Code.internalError,
  message: "Several clients share this session, and the proxy cannot tell which of them to ask"
}

const links = new WeakMap<Connection, Link>()
/** Each client's place in the session that it last used with each server. */
const memberships = new WeakMap<Client, Map<string, Member>>()

export const linkOf = (connection: Connection): Link => links.get(connection) as Link

export const membershipsOf = (client: Client): ReadonlyArray<Member> => [...(memberships.get(client)?.values() ?? [])]

/** Removes a client that has gone from each session that it used. */
export const leaveAll = (client: Client): void => membershipsOf(client).forEach((member) => member.link.leave(member))

export class Link implements PeerReceiver {
  readonly connection: Connection
  readonly callers: Callers
  /** The client whose own session this is. Absent for one that clients share. */
  owner: Client | undefined
  /** The log level that the server was last asked for. */
  logLevel: string | undefined
  /** Whether it has been counted as a heal. */
  isCounted = false
  private readonly servesOneClient: boolean
  private readonly members = new Set<Member>()
  /** The owner's progress tokens for its tasks, by those that the server was given. */
  private taskTokens: Recent<unknown> | undefined
  private isListening = false
  private knownFingerprint: string | undefined

  /** `servesOneClient`: the proxy is on stdio, and so has only one client. */
  constructor(connection: Connection, opener: Caller | undefined, servesOneClient: boolean) {
    this.connection = connection
    this.callers = new Callers(connection)
    this.owner = opener?.client.isOwner ? opener.client : undefined
    this.servesOneClient = servesOneClient
    links.set(connection, this)
    connection.relayTo(this)
    connection.watch({ onStateChange: () => connection.isClosed && this.members.forEach((each) => this.leave(each)) })
  }

  get server(): string {
    return this.connection.poolName
  }

  /**
   * Tells the session from the others of its server, on every replica, without giving its id away. An HTTP server that
   * gives no id keeps nothing that could be lost, so all its sessions are alike.
   */
  get fingerprint(): string {
    const { terminate, sessionId = "" } = this.connection.channel
    this.knownFingerprint ??= terminate ? createHash("sha256").update(sessionId).digest("base64url") : randomUUID()
    return this.knownFingerprint
  }

  /** Whether the server itself keeps the subscriptions of the one client, so that the proxy need not count readers. */
  get passesSubscriptions(): boolean {
    return this.owner !== undefined && !this.connection.isModern
  }

  join(client: Client): Member {
    const own = memberships.get(client) ?? new Map<string, Member>()
    const known = own.get(this.server)
    if (known?.link === this) return known
    const member: Member = {
      client,
      link: this,
      translate: undefined,
      uris: new Set(),
      restoring: undefined,
      hasJoined: false,
      awaitsReport: false,
      failsUpTo: 0
    }
    memberships.set(client, own.set(this.server, member))
    known?.link.leave(known)
    // A client that was unloaded is another object when it comes back.
    if (client.isOwner) this.owner = client
    if (client.kind !== "sessionless") this.members.add(member)
    return member
  }

  leave(member: Member): void {
    const { client, uris } = member
    this.members.delete(member)
    if (!this.passesSubscriptions) for (const uri of uris) listenerOf(this.connection).leave(uri)
    uris.clear()
    const own = memberships.get(client)
    if (own?.get(this.server) !== member) return
    own.delete(this.server)
    if (own.size > 0) return
    memberships.delete(client)
    client.onDetached?.()
  }

  /** Makes the session hear all that its server announces. Gives true if that opens a subscription, which the caller must await. */
  startListening(): boolean {
    if (!this.isListening) listenerOf(this.connection).watch(() => {})
    this.isListening = true
    return this.connection.isModern
  }

  /** In revision 2025-11-25, the progress token of a request that has started a task lasts as long as that task. */
  keepProgressToken(requestId: string | undefined, ofClient: unknown): void {
    this.taskTokens ??= new Recent(MAX_TASK_TOKENS)
    this.taskTokens.set(String(requestId), ofClient)
  }

  onLateProgress(params: Params): void {
    const progressToken = this.taskTokens?.get(String(idKey(params.progressToken)))
    if (!this.owner || progressToken === undefined) return
    this.pass({ method: "notifications/progress", params: { ...params, progressToken } }, this.owner)
  }

  onNotification(said: Session.Notification, about: Peer | undefined): void {
    const { method, params } = said
    const notification = params ? { method, params: withoutMeta(params, [SUBSCRIPTION_ID_META_KEY]) } : said
    // A pipe does not tell which call a log line is about. Sent with a running call, it arrives before that call's result.
    const caller = (about as Caller | undefined) ?? (method === LOG ? this.anyCallerOfOneClient : undefined)
    if (this.owner) this.pass(notification, this.owner, caller)
    else if (LIST_CHANGED.test(method) || method === UPDATED) this.broadcast(notification)
    else if (caller) this.pass(notification, caller.client, caller)
  }

  answer(method: string, params: Params | undefined, about: Peer | undefined): Effect.Effect<Params, RpcError> {
    const { owner, callers } = this
    const known = (about as Caller | undefined) ?? this.anyCallerOfOneClient
    if (known) return known.returnPath.ask(method, params)
    const only = owner ? undefined : callers.ofOnlyClient
    return only ? callers.ask(only, method, params) : (owner?.ask?.(method, params) ?? Effect.fail(AMBIGUOUS_CLIENT))
  }

  private broadcast(notification: Session.Notification): void {
    const { method, params } = notification
    for (const { client, uris } of this.members) {
      if (method !== UPDATED || [...uris].some((uri) => isWithin(params?.uri, uri))) this.pass(notification, client)
    }
  }

  private pass(said: Session.Notification, client: Client, caller?: Sender): void {
    if (said.method === LOG && !this.isLogWanted(said.params?.level, client, caller)) return
    const notification = memberships.get(client)?.get(this.server)?.translate?.(said) ?? said
    if (caller) caller.returnPath.notify(notification)
    else client.notify(notification)
  }

  /** Where the server was asked for just this client's level, all that it sends is passed on. */
  private isLogWanted(level: unknown, client: Client, caller: Sender | undefined): boolean {
    if (this.connection.isModern || (this.owner && !client.isMerged)) return true
    const wanted = caller ? caller.logLevel : client.memory.current.logLevel
    return Predicate.isUndefined(wanted) ? !caller?.isModern : isWanted(level, wanted)
  }

  /**
   * A running call to carry a message that names none, if all calls here are one client's. Over HTTP a server names the
   * call by the stream that it uses, so a carrier is chosen only if the server or the client is on stdio.
   */
  private get anyCallerOfOneClient(): Sender | undefined {
    const isPipe = this.connection.channel.listen === undefined
    return this.servesOneClient || (this.owner && isPipe) ? this.callers.first : undefined
  }
}
