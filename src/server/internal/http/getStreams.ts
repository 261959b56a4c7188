/**
 * Who gets a session's one GET stream. A proxy may hold a stream open long after its client has gone, so a new GET takes
 * the old one's place. But a reader that is alive comes straight back, and two of them would displace each other for ever.
 */
import type { Clock } from "effect"
import { monotonicMillis } from "../../../core/internal/monotonic.ts"
import type { Outbox } from "../backend/outbox.ts"
import type { RequestTable } from "../backend/requestTable.ts"
import type { RoundTrip } from "./roundTrip.ts"

/** After this many takeovers in a row, the stream stays with its reader, and other GETs are refused. */
const MAX_TAKEOVERS = 2
/** Takeovers are in a row if they are this close. A displaced reader is back sooner, and a proxy's timeout is longer. */
const ROW_INTERVAL = 15_000
/** The refusals end when no GET has come for this long, which is longer than a client backs off. */
const TRUCE = 120_000

interface Holder {
  /** The GETs in a row that have found the stream taken, and when the last one came. */
  rivals: number
  lastRivalAt: number
}

/** Gives the session's stream to this GET, through the outbox that `open` makes, or says false. */
type TakeStream = (requests: RequestTable, http: RoundTrip, open: () => Outbox) => boolean

export const makeTakeStream = (clock: Clock.Clock): TakeStream => {
  const holders = new WeakMap<RequestTable, Holder>()
  return (requests, http, open) => {
    const now = monotonicMillis(clock)
    const old = requests.isListening ? holders.get(requests) : undefined
    if (old) {
      const isInRow = now - old.lastRivalAt < (old.rivals > MAX_TAKEOVERS ? TRUCE : ROW_INTERVAL)
      old.rivals = isInRow ? old.rivals + 1 : 1
      old.lastRivalAt = now
      if (old.rivals > MAX_TAKEOVERS) return false
    }
    const holder: Holder = { rivals: old?.rivals ?? 0, lastRivalAt: now }
    holders.set(requests, holder)
    requests.stopListening()
    requests.listen(open())
    http.onGone(() => holders.get(requests) === holder && requests.stopListening())
    return true
  }
}
