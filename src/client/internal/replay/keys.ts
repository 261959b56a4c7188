/** Makes the keys of one session's unsafe requests, from what its host has advertised. */
import { randomUUID } from "node:crypto"
import { type Clock, Predicate, Schema } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import { withoutMeta } from "../../../protocol/modern.ts"
import { ADVERTISEMENT, formatKey, isAdvertisement } from "../../../protocol/replay.ts"

/** What is needed to make keys. It comes from a host's `Advertisement`, but does not age, so it can be stored with a session. */
export const KeyTerms = Schema.Struct({
  log: Schema.String,
  /** What to add to this machine's clock for the expiry of a key that is made now. */
  lead: Schema.Finite
})

export type KeyTerms = typeof KeyTerms.Type

/** After a host has said that its log is full, requests go without a key for this long. */
const FULL_PAUSE = 1000

const keyTermsOf = (advertisement: unknown, now: number): KeyTerms | undefined =>
  isAdvertisement(advertisement)
    ? { log: advertisement.log, lead: advertisement.time + advertisement.timeToLive - now }
    : undefined

/** Reads the advertisement in a result, or in the `data` of an error. */
export const keyTermsIn = (holder: unknown, now: number): KeyTerms | undefined =>
  Predicate.isObject(holder) && Predicate.isObject(holder._meta)
    ? keyTermsOf(holder._meta[ADVERTISEMENT], now)
    : undefined

/** An advertisement holds for one hop, so a proxy's client must not see it. */
export const withoutAdvertisement = (result: Params): Params => withoutMeta(result, [ADVERTISEMENT])

export class Keys {
  private readonly clock: Clock.Clock
  private terms: KeyTerms | undefined
  private pausedAt = -Infinity

  constructor(clock: Clock.Clock, terms: KeyTerms) {
    this.clock = clock
    this.terms = terms
  }

  /** Gives nothing while the host takes no keys. */
  next(): string | undefined {
    const now = this.clock.currentTimeMillisUnsafe()
    if (!this.terms || Math.abs(now - this.pausedAt) < FULL_PAUSE) return undefined
    return formatKey(this.terms.log, now + this.terms.lead, randomUUID())
  }

  /** The host has refused a key. With no `advertisement`, its replay is off. */
  onUnrun(advertisement: unknown, isFull: boolean): void {
    const now = this.clock.currentTimeMillisUnsafe()
    this.terms = keyTermsOf(advertisement, now)
    if (isFull) this.pausedAt = now
  }

  /** A host that cannot tell an outcome sends its advertisement along, since our terms may be out of date. */
  takeAdvertisement(holder: unknown): void {
    this.terms = keyTermsIn(holder, this.clock.currentTimeMillisUnsafe()) ?? this.terms
  }
}
