/** One session with a server, and whose its messages are. No client is given what may be another's. */
import { createHash, randomUUID } from "node:crypto"
import { SUBSCRIPTION_ID_META_KEY } from "@modelcontextprotocol/client"
import { Effect, type Fiber, Predicate } from "effect"
import type { Translate } from "../../client/internal/call/relaying.ts"
import type { Connection } from "../../client/internal/connection/connection.ts"
import type { Peer, PeerReceiver } from "../../client/internal/connection/peer.ts"
import { listenerOf } from "../../client/internal/listening/listener.ts"
import { isWithin } from "../../client/internal/session/streams.ts"
import type { Session } from "../../client/Session.ts"
import { Code, type Params, type RpcError } from "../../protocol/messages.ts"
import { withoutMeta } from "../../protocol/modern.ts"
import type { Client } from "../clients/client.ts"
import type { Caller } from "./caller.ts"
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
  isWelcomed: boolean
  /** With `--on-lost fail`: the calls that began by this time counted on an earlier session. */
  lossReportedAt: number
}

const LOG = "notifications/message"
const UPDATED = "notifications/resources/updated"
const LIST_CHANGED = /^notifications\/\w+\/list_changed$/

const NOBODYS: RpcError = {
  code: Code.internalError,
  message: "Several clients share this session, and the proxy cannot tell which of them to ask"
}

const links = new WeakMap<Connection, Link>()
/** Each client's place in the session that it last used with each server. */
const memberships = new WeakMap<Client, Map<string, Member>>()

export const linkOf = (connection: Connection): Link => links.get(connection) as Link

export const membersOf = (client: Client): ReadonlyArray<Member> => [...(memberships.get(client)?.values() ?? [])]

/** Takes a client that has gone out of its sessions. */
export const leaveAll = (client: Client): void => membersOf(client).forEach((member) => member.link.leave(member))

export class Link implements PeerReceiver {
  readonly connection: Connection
  /** The client whose own session this is. Absent for one that clients share. */
  readonly owner: Client | undefined
  /** The log level that the server was last asked for. */
  logLevel: string | undefined
  /** Whether it has been counted as a heal. */
  isCounted = false
  private readonly servesOneClient: boolean
  private readonly members = new Set<Member>()
  private readonly callers = new Set<Caller>()
  /** Until then, the server may still be working on a call that nobody waits for, and ask about it. */
  private inDoubtUntil = -Infinity
  private isListening = false
  private knownFingerprint: string | undefined

  /** `servesOneClient`: the whole proxy has but one. */
  constructor(connection: Connection, opener: Caller | undefined, servesOneClient: boolean) {
    this.connection = connection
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
      isWelcomed: false,
      lossReportedAt: -Infinity
    }
    memberships.set(client, own.set(this.server, member))
    known?.link.leave(known)
    if (client.kind !== "crowd") this.members.add(member)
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

  /** Makes the session hear all that its server announces. Says whether that takes a subscription, to wait for. */
  startListening(): boolean {
    if (!this.isListening) listenerOf(this.connection).watch(() => {})
    this.isListening = true
    return this.connection.isModern
  }

  addCaller(caller: Caller): void {
    this.callers.add(caller)
  }

  removeCaller(caller: Caller, mayStillRun: boolean): void {
    const { timers, silenceLimit } = this.connection
    this.callers.delete(caller)
    if (mayStillRun) this.inDoubtUntil = timers.now() + silenceLimit
  }

  onNotification(said: Session.Notification, about: Peer | undefined): void {
    const { method, params } = said
    const notification = params ? { method, params: withoutMeta(params, [SUBSCRIPTION_ID_META_KEY]) } : said
    // A pipe does not tell what a log line is about. With a call, it at least arrives before that call's result.
    const caller = (about as Caller | undefined) ?? (method === LOG ? this.callerForLog() : undefined)
    if (this.owner) this.pass(notification, this.owner, caller)
    else if (LIST_CHANGED.test(method) || method === UPDATED) this.broadcast(notification)
    else if (caller) this.pass(notification, caller.client, caller)
  }

  answer(method: string, params: Params | undefined, about: Peer | undefined): Effect.Effect<Params, RpcError> {
    const caller = (about as Caller | undefined) ?? this.callerForQuestion()
    return caller?.back.ask(method, params) ?? this.owner?.ask?.(method, params) ?? Effect.fail(NOBODYS)
  }

  private broadcast(notification: Session.Notification): void {
    const { method, params } = notification
    for (const { client, uris } of this.members) {
      if (method !== UPDATED || [...uris].some((uri) => isWithin(params?.uri, uri))) this.pass(notification, client)
    }
  }

  private pass(said: Session.Notification, client: Client, caller?: Caller): void {
    if (said.method === LOG && !this.isLogWanted(said.params?.level, client, caller)) return
    const notification = memberships.get(client)?.get(this.server)?.translate?.(said) ?? said
    if (caller) caller.back.notify(notification)
    else client.notify(notification)
  }

  /** Where the server was asked for just this client's level, it is not second-guessed. */
  private isLogWanted(level: unknown, client: Client, caller: Caller | undefined): boolean {
    if (this.connection.isModern || (this.owner && !client.isMerged)) return true
    const wanted = caller ? caller.logLevel : client.memory.current.logLevel
    return Predicate.isUndefined(wanted) ? !caller?.isModern : isWanted(level, wanted)
  }

  /** Whether the transport has one stream for everything, and so never tells which call a message is about. */
  private get isPipe(): boolean {
    return this.connection.channel.listen === undefined
  }

  private callerForLog(): Caller | undefined {
    const [first] = this.callers
    return first && (this.servesOneClient || (this.owner && this.isPipe)) ? first : undefined
  }

  /** A server that asks is waiting for the answer, so a question is taken for that of the one client that has a call running. */
  private callerForQuestion(): Caller | undefined {
    const [first, ...others] = this.callers
    if (!first || (this.owner && !this.isPipe)) return undefined
    if (this.owner || this.servesOneClient) return first
    const isOneClient = others.every(({ client }) => client === first.client && client.kind !== "crowd")
    return isOneClient && this.connection.timers.now() >= this.inDoubtUntil ? first : undefined
  }
}
