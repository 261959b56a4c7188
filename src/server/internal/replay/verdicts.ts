/** What a key allows, given the state of the log. Pure. `docs/replay.md` says why each condition is needed. */
import type { Key } from "../../../protocol/replay.ts"

/** The state of a log. For a verdict, it must have been read after the key's record was created or found. */
export interface Standing {
  readonly id: string
  readonly time: number
  /** No record has been removed whose key expires later than this. */
  readonly horizon: number
  readonly isLossless: boolean
}

const HOUR = 60 * 60_000

/** If the key ever had a record in this log, that record is still there. */
export const isRemembered = (key: Key, standing: Standing): boolean => key.expiresAt > standing.horizon

const isCurrent = (key: Key, standing: Standing): boolean =>
  key.log === standing.id && key.expiresAt > standing.time && isRemembered(key, standing)

/** A pool's idea of the log's clock may be a little ahead. */
export const isTooFarAhead = (key: Key, { time }: Standing, timeToLive: number): boolean =>
  key.expiresAt > time + 1.1 * timeToLive + 1000

/** For the request that has created the key's record. */
export const mayRun = (key: Key, standing: Standing, timeToLive: number): boolean =>
  isCurrent(key, standing) && !isTooFarAhead(key, standing, timeToLive)

/** For an ask whose key's record says "unrun". */
export const didNotRun = (key: Key, standing: Standing): boolean => standing.isLossless && isCurrent(key, standing)

/** A record stays until its key expires, so a client must not be able to make one that stays for ever. */
export const mayRecord = (key: Key, { time }: Standing, timeToLive: number): boolean =>
  key.expiresAt <= time + 1.1 * timeToLive + HOUR
