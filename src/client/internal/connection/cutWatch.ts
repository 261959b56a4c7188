/**
 * Finds a session that its server still knows, but on which it cuts every reply. The Python SDK 1.9 and 1.10 leave one
 * behind after a cancellation.
 */
import { Effect } from "effect"
import type { Channel, Fault } from "../../../transport/internal/channel.ts"
import type { SendWithHeaders } from "../auth/credentials.ts"
import type { RequestContext } from "./context.ts"
import type { PendingRequest } from "./pendingRequest.ts"

/** What the watch needs of its connection. */
export interface Probed {
  readonly channel: Readonly<Channel>
  readonly inFlight: ReadonlyArray<PendingRequest>
  readonly backgroundContext: RequestContext
  /** It was resumed from a store, and has had no result since. */
  readonly isUntried: boolean
  requestRaw(method: string, params: undefined, context: RequestContext): Effect.Effect<unknown, Fault>
  sendInBackground<A>(send: SendWithHeaders<A>): Effect.Effect<A, Fault>
  fork(task: string, effect: Effect.Effect<void>): unknown
  markBroken(): void
}

/** After this many replies in a row are cut, a ping decides about the session. */
const MAX_CUTS = 3
/** How long a request whose stream was empty waits on the GET stream, before a ping checks that the session works. */
const PING_DELAY = 250
/** How long a ping whose own stream was empty waits there. */
const PING_WAIT = 1000
/** How long the server has to show that it is up. */
const SERVER_WAIT = 5000

const isDoubtful = (request: PendingRequest): boolean => request.onGetStream === "doubtful"

const pingOf = (connection: Probed): Effect.Effect<unknown, Fault> =>
  connection.sendInBackground((headers) =>
    connection.requestRaw("ping", undefined, { ...connection.backgroundContext, headers })
  )

const isServerUp = (connection: Probed): Effect.Effect<boolean> =>
  connection
    .sendInBackground((headers) => connection.channel.isServerUp?.(headers) ?? Effect.succeed(true))
    .pipe(
      Effect.timeout(SERVER_WAIT),
      Effect.orElseSucceed(() => false)
    )

/** One session's count of cut replies, and the pings that decide whether the session is to blame. */
export class CutWatch {
  private readonly connection: Probed
  /** Replies that were cut since the last one that arrived. */
  private cuts = 0
  private isPinging = false

  constructor(connection: Probed) {
    this.connection = connection
  }

  onReply(): void {
    this.cuts = 0
  }

  /** A stored session is pinged at its first cut: if it is seldom used, eviction would reset `cuts` before `MAX_CUTS`. */
  onCut(): void {
    if (++this.cuts >= MAX_CUTS || this.connection.isUntried) this.ping()
  }

  /** The request waits on the GET stream for as long as the session answers pings. */
  onEmptyStream(request: PendingRequest): void {
    if (request.method === "ping") request.whileWaiting(PING_WAIT, () => request.giveUp())
    else request.whileWaiting(PING_DELAY, () => this.ping())
  }

  private ping(): void {
    if (this.isPinging) return
    const { connection } = this
    this.isPinging = true
    const needsMore = (fault: Fault): boolean => fault._tag === "Cut" && connection.isUntried && this.cuts <= MAX_CUTS
    const pinged = Effect.retry(pingOf(connection), { while: needsMore, times: MAX_CUTS })
    const judged = Effect.catch(pinged, (fault) =>
      Effect.map(this.isSessionToBlame(fault), (isBroken) => this.onPingFault(fault, isBroken))
    )
    const done = Effect.sync(() => {
      this.isPinging = false
    })
    connection.fork("ping", Effect.ensuring(Effect.asVoid(judged), done))
  }

  private isSessionToBlame(fault: Fault): Effect.Effect<boolean> {
    // `cuts` includes the ping's own.
    if (fault._tag !== "Cut" || this.cuts <= MAX_CUTS) return Effect.succeed(false)
    if (!fault.isHeadless) return Effect.succeed(true)
    const { connection } = this
    // The server may have come back only since the last ping, so one more must be cut while it is up.
    const isCutAgain = Effect.match(pingOf(connection), {
      onSuccess: () => false,
      onFailure: ({ _tag }) => _tag === "Cut"
    })
    return Effect.flatMap(isServerUp(connection), (isUp) => (isUp ? isCutAgain : Effect.succeed(false)))
  }

  private onPingFault(fault: Fault, isBroken: boolean): void {
    if (fault._tag === "RpcError") return
    if (isBroken) this.connection.markBroken()
    for (const request of this.connection.inFlight.filter(isDoubtful)) request.giveUp()
  }
}
