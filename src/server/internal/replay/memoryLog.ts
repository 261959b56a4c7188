/** The log of a host without a durable store. Each operation is one synchronous step, and so atomic. */

import { randomBytes } from "node:crypto"
import { Effect, Hash } from "effect"
import { monotonicMillis } from "../../../core/internal/monotonic.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import { makeWarn } from "../../../core/internal/warnings.ts"
import type { Key } from "../../../protocol/replay.ts"
import type { ReplaySettings } from "../settings.ts"
import { Budget, type Kept } from "./budget.ts"
import type { Entered, Log } from "./log.ts"
import { type Keeper, Transcript } from "./transcript.ts"
import { isTooFarAhead, type Standing } from "./verdicts.ts"

/** Its deadline is the key's expiry once the call has ended, and until then it has none. */
interface KeyRecord extends Kept {
  readonly transcript: Transcript
  readonly expiresAt: number
  deadline: number
}

/** The size of a key's text, its record, and its transcript without the messages. */
const KEY_BYTES = 512

/** The size of a transcript that has messages, and of a stream's id. */
const CALL_BYTES = 512

/** Dropping a key makes every older one unknown, and those of this age may still be on their way. */
const MIN_KEY_AGE = 2000

/** Principals share this many entries of `closedUpTo`, so that a full log needs no room for them. */
const GROUPS = 64

const FULL = "The log of replay is full, so some calls run without a key. Raise replay.maxBytes."

export const makeMemoryLog = (
  { timeToLive, maxBytes }: ReplaySettings,
  sweepInterval: number,
  supervisor: Supervisor
): Log => {
  const { clock } = supervisor
  const warn = makeWarn(supervisor)
  const id = randomBytes(9).toString("base64url")
  const elapsed = (): number => monotonicMillis(clock)
  let origin = -Infinity
  /** Follows the wall clock forwards, as after a suspend, and never back. */
  const now = (): number => {
    const since = elapsed()
    origin = Math.max(origin, clock.currentTimeMillisUnsafe() - since)
    return origin + since
  }
  const records = new Map<string, KeyRecord>()
  const streams = new Map<string, Transcript>()
  /** The latest expiry among the keys that were turned away with no record. No earlier key may be entered. */
  const closedUpTo = new Float64Array(GROUPS).fill(-1)
  let horizon = -1

  const keys: Budget<KeyRecord> = new Budget(
    () => maxBytes / 2,
    (record, hasExpired) => {
      const { transcript, expiresAt } = record
      // The reply of a call that has outlasted its key is still kept for its time to live.
      if (hasExpired && transcript.bytes > 0 && transcript.deadline > now()) {
        record.deadline = transcript.deadline
        return keys.charge(record, costOf(record.principal))
      }
      horizon = Math.max(horizon, expiresAt)
      records.delete(transcript.id)
      replies.release(transcript)
      transcript.messages = undefined
    }
  )

  const replies: Budget<Transcript> = new Budget(
    () => maxBytes - keys.bytes,
    (transcript) => {
      transcript.messages = undefined
      if (transcript.ending) streams.delete(transcript.id)
    }
  )

  const keeper: Keeper = {
    budget: replies,
    callBytes: CALL_BYTES,
    onEnd: (transcript) => {
      transcript.deadline = now() + timeToLive
      replies.reschedule(transcript)
      const record = records.get(transcript.id)
      if (record) {
        record.deadline = record.expiresAt
        keys.reschedule(record)
      } else if (transcript.bytes === 0) streams.delete(transcript.id)
    }
  }

  const costOf = (principal: string | undefined): number => KEY_BYTES + 2 * (principal?.length ?? 0)
  const standing = (): Standing => ({ id, time: now(), horizon, isLossless: true })
  const isOld = ({ deadline }: KeyRecord): boolean =>
    deadline <= now() + timeToLive - Math.min(MIN_KEY_AGE, timeToLive / 2)

  const enter = (key: Key, principal: string | undefined): Entered => {
    const { text, expiresAt } = key
    const found = records.get(text)
    if (found) return { _tag: "Found", call: found.transcript }
    const group = Hash.string(principal ?? "") & (GROUPS - 1)
    const closed = closedUpTo[group] as number
    if (expiresAt <= closed || !keys.makeRoom(principal, costOf(principal), isOld)) {
      warn("full", FULL)
      // Such a key would close the log until its own expiry, so its outcome is left unknown.
      if (isTooFarAhead(key, standing(), timeToLive)) return { _tag: "Found", call: undefined }
      closedUpTo[group] = Math.max(closed, expiresAt)
      return { _tag: "Full" }
    }
    const transcript = new Transcript(keeper, text, principal)
    const record = { transcript, expiresAt, principal, deadline: Infinity, bytes: 0, position: -1, arrival: 0 }
    records.set(text, record)
    keys.charge(record, costOf(principal))
    replies.trim()
    return { _tag: "Created", call: transcript, standing: standing() }
  }

  const sweep = Effect.sync(() => {
    replies.dropExpired(now())
    keys.dropExpired(now())
  })
  supervisor.every("replay sweep", sweepInterval, sweep)

  return {
    standing: Effect.sync(standing),
    estimate: Effect.sync(standing),
    enter: (key, principal) => Effect.sync(() => enter(key, principal)),
    openStream: (streamId, principal, requestIds) =>
      Effect.sync(() => {
        const transcript = new Transcript(keeper, streamId, principal, requestIds)
        streams.set(streamId, transcript)
        return transcript
      }),
    find: (callId) => Effect.sync(() => records.get(callId)?.transcript ?? streams.get(callId))
  }
}
