/** Keeps each session's lists for as long as they are known to hold. A list goes with its session, and costs no request. */
import { Effect, Result, Struct } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import type { SessionError } from "../../../transport/Failures.ts"
import { withoutTraceHeaders } from "../auth/identity.ts"
import type { Connection } from "../connection/connection.ts"
import type { RequestContext } from "../connection/context.ts"
import { listenerOf } from "../listening/listener.ts"
import type { Attempt, ListOperation } from "./model.ts"

/** How long a list is kept whose server can announce no change, and gives no `ttlMs`. */
const DEFAULT_TIME_TO_LIVE = 60_000
/** How long a first list waits for its subscription to changes, in revision 2026-07-28. */
const SUBSCRIPTION_WAIT = 500

export interface Listing {
  readonly items: Array<Params>
  /** The least `ttlMs` of its pages. */
  readonly timeToLive: number | undefined
}

interface Kept {
  /** As JSON, so that each caller gets items of its own to change. */
  readonly items: string
  readonly askedAs: string
  /** Whether the list may be served. Call it once for each use: a slow list is served once even after it has expired. */
  readonly mayServe: () => boolean
}

type Subject = "tools" | "prompts" | "resources"

interface SessionLists {
  /** By method. */
  readonly kept: Map<string, Kept>
  /** How many changes the server has announced. */
  readonly changes: Record<Subject, number>
}

const subjectOf = ({ capability = "resources" }: ListOperation): Subject => capability

const jsonOf = (value: unknown): string | undefined => Result.getOrUndefined(Result.try(() => JSON.stringify(value)))

/** All that a server could tell two callers of one session apart by, such as an access token. Nothing, if it is not JSON. */
const askedAs = ({ headers, meta }: RequestContext): string | undefined =>
  jsonOf([withoutTraceHeaders(headers), Struct.omit(meta ?? {}, ["traceparent", "tracestate", "baggage"])])

export class ListCache {
  private readonly sessions = new WeakMap<Connection, SessionLists>()
  private readonly patience: number

  /**
   * `patience` is how long callers wait for a list. A slower one is served at least once even if expired, or nobody
   * would get it.
   */
  constructor(patience: number) {
    this.patience = patience
  }

  /** The list that the attempt asks for, if a valid one is kept. */
  get({ call: { operation }, connection, context }: Attempt): Array<Params> | undefined {
    if (operation.kind !== "list" || connection.loss || connection.isClosed) return undefined
    const kept = this.sessions.get(connection)?.kept.get(operation.method)
    return kept && kept.askedAs === askedAs(context) && kept.mayServe() ? JSON.parse(kept.items) : undefined
  }

  /** Runs `list`, and keeps its items. */
  fill(
    { connection, context }: Attempt,
    operation: ListOperation,
    list: Effect.Effect<Listing, SessionError>
  ): Effect.Effect<Listing, SessionError> {
    const { timers } = connection
    const { kept, changes } = this.listsOf(connection)
    const { reception } = listenerOf(connection)
    const subject = subjectOf(operation)
    const isAnnounced = connection.handshake.capabilities?.[subject]?.listChanged === true
    const subscribed = reception.until(() => !connection.isModern || reception.state !== "connecting")
    return Effect.flatMap(
      timers.limit(subscribed, SUBSCRIPTION_WAIT, () => Effect.void),
      () => {
        // Read before the request is sent: a change or a gap during it may have come after its answer was made.
        const before = { changes: changes[subject], state: reception.state, opens: reception.opens, at: timers.now() }
        const hasHeardAll = (): boolean =>
          reception.state !== "down" && reception.state === before.state && reception.opens === before.opens
        return Effect.map(list, (listing) => {
          const answeredAt = timers.now()
          const lifetime = isAnnounced && before.state === "open" ? Infinity : listing.timeToLive
          const expiresAt = answeredAt + (lifetime ?? DEFAULT_TIME_TO_LIVE)
          let owedUntil = answeredAt - before.at >= this.patience ? answeredAt + DEFAULT_TIME_TO_LIVE : -Infinity
          const mayServe = (): boolean => {
            const isFresh = timers.now() < Math.max(expiresAt, owedUntil)
            owedUntil = -Infinity
            return isFresh && changes[subject] === before.changes && (!isAnnounced || hasHeardAll())
          }
          const [asked, items] = [askedAs(context), jsonOf(listing.items)]
          if (asked && items) kept.set(operation.method, { items, askedAs: asked, mayServe })
          return listing
        })
      }
    )
  }

  private listsOf(connection: Connection): SessionLists {
    const known = this.sessions.get(connection)
    if (known) return known
    const lists: SessionLists = { kept: new Map(), changes: { tools: 0, prompts: 0, resources: 0 } }
    this.sessions.set(connection, lists)
    listenerOf(connection).watch(({ method }) => {
      const subject = /^notifications\/(tools|prompts|resources)\/list_changed$/.exec(method)?.[1]
      if (subject) lists.changes[subject as Subject]++
    })
    return lists
  }
}
