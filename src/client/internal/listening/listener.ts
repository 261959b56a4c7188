import { Effect, type Fiber, Predicate, Semaphore } from "effect"
import { MAX_UNREAD } from "../../../core/internal/eventFeed.ts"
import type { Params } from "../../../protocol/messages.ts"
import type { Session } from "../../Session.ts"
import type { Connection } from "../connection/connection.ts"
import { Reception } from "./reception.ts"
import { keepOpen, type ListeningParts } from "./stream.ts"

/** The readers of one resource on one session. */
interface Resource {
  readers: number
  readonly reception: Reception
  /** In revision 2026-07-28: holds its subscription. */
  readonly fiber: Fiber.Fiber<void> | undefined
}

const listeners = new WeakMap<Connection, Listener>()

/** Gives a new connection its listener, before the server can say anything on it. */
export const addListener = (parts: ListeningParts, connection: Connection): void =>
  void listeners.set(connection, new Listener(parts, connection))

export const listenerOf = (connection: Connection): Listener => listeners.get(connection) as Listener

/** How one session hears its server between calls, in either era. */
class Listener {
  /** That of the GET stream, of a transport that always hears, or of the subscription to changed lists. */
  readonly reception = new Reception()
  private readonly parts: ListeningParts
  private readonly connection: Connection
  private isStarted = false
  /** With `onNotification`, until `start`: what the server has said so far, and the function that stops collecting it. */
  private early: { readonly heard: Array<Session.Notification>; readonly stop: () => void } | undefined
  private isFollowingLists = false
  private resources: Map<string, Resource> | undefined
  private lock: Semaphore.Semaphore | undefined

  constructor(parts: ListeningParts, connection: Connection) {
    this.parts = parts
    this.connection = connection
    if (!parts.settings.onNotification) return
    const heard: Array<Session.Notification> = []
    const stop = connection.watch({ onNotification: (each) => heard.push(each) > MAX_UNREAD && heard.shift() })
    this.early = { heard, stop }
  }

  /** Waits for `start`. Only a handler that runs during the handshake has a session before then. */
  get started(): Effect.Effect<void> {
    return this.reception.until(() => this.isStarted)
  }

  /** Opens the streams, once the era is known. `report` gets all of the session's notifications, the earlier ones too. */
  start(report: ((notification: Session.Notification) => void) | undefined): void {
    const { parts, connection, reception, early } = this
    const { channel, mayListen, isModern } = connection
    this.isStarted = true
    this.early = undefined
    early?.stop()
    if (report) {
      early?.heard.forEach(report)
      connection.watch({ onNotification: report })
      reception.readers++
    }
    if (!channel.listen) reception.moveTo("open")
    else if (!mayListen || isModern || channel.sessionId === undefined) reception.moveTo("over")
    else {
      reception.moveTo("connecting")
      const stream = connection.sendInBackground(
        (headers) => channel.listen?.(headers, () => reception.moveTo("open")) ?? Effect.undefined
      )
      connection.loop("listen", keepOpen(parts, connection, reception, stream))
    }
    if (reception.readers > 0) this.followLists()
  }

  /** Passes on the session's notifications, until the function that it gives is called. */
  watch(onNotification: (notification: Session.Notification) => void): () => void {
    const stop = this.connection.watch({ onNotification })
    this.reception.readers++
    if (this.isStarted) this.followLists()
    return () => {
      this.reception.readers--
      stop()
    }
  }

  /** Counts a reader of the resource, and gives how its changes are heard. Call `leave` afterwards. */
  join(uri: string): Reception {
    this.resources ??= new Map()
    const resource = this.resources.get(uri) ?? this.follow(uri)
    this.resources.set(uri, resource)
    resource.readers++
    resource.reception.readers++
    return resource.reception
  }

  /** When the last reader has left, the server is told. */
  leave(uri: string): void {
    const { connection, resources } = this
    const resource = resources?.get(uri)
    if (!resource) return
    resource.reception.readers--
    if (--resource.readers > 0) return
    resources?.delete(uri)
    resource.fiber?.interruptUnsafe()
    if (connection.isModern || connection.loss) return
    const unsubscribe = Effect.suspend(() =>
      resources?.has(uri) ? Effect.void : this.request("resources/unsubscribe", { uri })
    )
    connection.fork("unsubscribe", Effect.ignore(this.inOrder(unsubscribe)))
  }

  /** Keeps a late `resources/unsubscribe` from overtaking the next reader's `resources/subscribe`. */
  inOrder<A, E>(request: Effect.Effect<A, E>): Effect.Effect<A, E> {
    this.lock ??= Semaphore.makeUnsafe(1)
    return this.lock.withPermit(request)
  }

  private follow(uri: string): Resource {
    const { connection } = this
    if (!connection.isModern) return { readers: 0, reception: this.reception, fiber: undefined }
    const reception = new Reception()
    const isHonoured = ({ resourceSubscriptions: uris }: Params): boolean => Array.isArray(uris) && uris.includes(uri)
    if (!connection.mayListen) reception.moveTo("over")
    const fiber = connection.mayListen
      ? this.subscribe({ resourceSubscriptions: [uri] }, reception, isHonoured)
      : undefined
    return { readers: 0, reception, fiber }
  }

  /** In revision 2026-07-28 a server says nothing unasked, so the first watcher subscribes to changes of its lists. */
  private followLists(): void {
    const { isModern, mayListen, handshake } = this.connection
    if (this.isFollowingLists || !isModern || !mayListen) return
    this.isFollowingLists = true
    const { tools, prompts, resources } = handshake.capabilities ?? {}
    const notifications = {
      ...(tools?.listChanged && { toolsListChanged: true }),
      ...(prompts?.listChanged && { promptsListChanged: true }),
      ...(resources?.listChanged && { resourcesListChanged: true })
    }
    if (Object.keys(notifications).length === 0) return
    this.reception.moveTo("connecting")
    this.subscribe(notifications, this.reception, () => true)
  }

  private subscribe(
    notifications: Params,
    reception: Reception,
    isHonoured: (agreed: Params) => boolean
  ): Fiber.Fiber<void> {
    const onAcknowledged = (params: Params | undefined): void =>
      reception.moveTo(
        isHonoured(Predicate.isObject(params?.notifications) ? params.notifications : {}) ? "open" : "over"
      )
    const stream = Effect.as(this.request("subscriptions/listen", { notifications }, onAcknowledged), undefined)
    return this.connection.loop("subscription", keepOpen(this.parts, this.connection, reception, stream))
  }

  private request(method: string, params: Params, onAcknowledged?: (params: Params | undefined) => void) {
    const { connection } = this
    return connection.sendInBackground((headers) =>
      connection.requestRaw(method, params, { ...connection.backgroundContext, headers, onAcknowledged })
    )
  }
}
