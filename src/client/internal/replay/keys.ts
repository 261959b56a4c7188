/** Makes the keys of one session's unsafe requests, from what its host has advertised. */
import { randomUUID } from "node:crypto"
import { type Clock, Predicate, Schema } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import { withoutMeta } from "../../../protocol/modern.ts"
import { ADVERTISEMENT, formatKey, isAdvertisement } from "../../../protocol/replay.ts"

/** An advertisement that does not age, so that it can be stored with its session. */
export const Offer = Schema.Struct({
  log: Schema.String,
  /** What to add to this machine's clock for the expiry of a key that is made now. */
  lead: Schema.Finite
})

export type Offer = typeof Offer.Type

/** After a host has said that its log is full, requests go without a key for this long. */
const FULL_PAUSE = 1000

const offerOf = (advertisement: unknown, now: number): Offer | undefined =>
  isAdvertisement(advertisement)
    ? { log: advertisement.log, lead: advertisement.time + advertisement.timeToLive - now }
    : undefined

/** From a result, or from the `data` of an error. */
export const offerIn = (holder: unknown, now: number): Offer | undefined =>
  Predicate.isObject(holder) && Predicate.isObject(holder._meta) ? offerOf(holder._meta[ADVERTISEMENT], now) : undefined

/** An advertisement holds for one hop, so a proxy's client must not see it. */
export const withoutAdvertisement = (result: Params): Params => withoutMeta(result, [ADVERTISEMENT])

export class Keys {
  private readonly clock: Clock.Clock
  private offer: Offer | undefined
  private pausedAt = -Infinity

  constructor(clock: Clock.Clock, offer: Offer) {
    this.clock = clock
    this.offer = offer
  }

  /** Gives nothing while the host takes no keys. */
  next(): string | undefined {
    const now = this.clock.currentTimeMillisUnsafe()
    if (!this.offer || Math.abs(now - this.pausedAt) < FULL_PAUSE) return undefined
    return formatKey(this.offer.log, now + this.offer.lead, randomUUID())
  }

  /** The host has refused a key. With no `advertisement`, its replay is off. */
  onUnrun(advertisement: unknown, isFull: boolean): void {
    const now = this.clock.currentTimeMillisUnsafe()
    this.offer = offerOf(advertisement, now)
    if (isFull) this.pausedAt = now
  }

  /** An answer that cannot tell an outcome brings an advertisement, since the offer may be out of date. */
  takeAdvertisement(holder: unknown): void {
    this.offer = offerIn(holder, this.clock.currentTimeMillisUnsafe()) ?? this.offer
  }
}
