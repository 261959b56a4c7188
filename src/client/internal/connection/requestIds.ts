/**
 * Request ids. Processes that share a session must not use the same one, or they could get each other's results. And
 * some servers take only numbers, of at most 32 bits.
 *
 * - The one process that opened a session counts in `OPENER`.
 * - A process that joins it uses text with a random prefix, once its pool has seen the server answer a ping with such an id.
 * - Until then, or if the server takes no text, a joiner counts in `JOINER`, from a random one of 1.1 billion places.
 *
 * Other clients count from 0, and stay below both ranges.
 */
import { randomBytes, randomInt } from "node:crypto"
import { Effect } from "effect"
import type { Timers } from "../../../core/internal/timers.ts"
import { Code, type Id } from "../../../protocol/messages.ts"
import type { Fault } from "../../../transport/internal/channel.ts"
import type { Settings } from "../settings.ts"

const OPENER = { first: 100_000_000, end: 1_000_000_000 }
const JOINER = { first: OPENER.end, end: 2 ** 31 }

const TEXT_PREFIX = randomBytes(9).toString("base64url")
let texts = 0

const textId = (): string => `${TEXT_PREFIX}-${++texts}`

const TRIAL_TIMEOUT = 2000
/** A server that failed the trial may only have been slow or down. */
const TRIAL_INTERVAL = 60_000

/** For each pool: that its server takes text ids, or else when to try one again. */
const textSupport = new WeakMap<Settings, "proven" | number>()

export const nextNumericId = (last: number): number => {
  const { first, end } = last < OPENER.end ? OPENER : JOINER
  return last + 1 < end ? last + 1 : first
}

/** The ids of one session's requests. */
export class RequestIds {
  private readonly pool: Settings
  private readonly isJoiner: boolean
  private last: number

  constructor(pool: Settings, isJoiner: boolean) {
    const { first, end } = isJoiner ? JOINER : OPENER
    this.pool = pool
    this.isJoiner = isJoiner
    // Random for an opener too, since a server without sessions may keep the requests of all its clients in one table.
    this.last = randomInt(first, end)
  }

  next(): Id {
    if (this.isJoiner && textSupport.get(this.pool) === "proven") return textId()
    this.last = nextNumericId(this.last)
    return this.last
  }

  /** Gives the trial of a text id, if one is due. The caller must run it. */
  takeTrial(timers: Timers, ping: (id: Id) => Effect.Effect<unknown, Fault>): Effect.Effect<void> | undefined {
    const dueAt = textSupport.get(this.pool) ?? -Infinity
    if (dueAt === "proven" || timers.now() < dueAt) return undefined
    textSupport.set(this.pool, timers.now() + TRIAL_INTERVAL)
    const isAnswered = Effect.match(ping(textId()), {
      onSuccess: () => true,
      onFailure: (fault) => fault._tag === "RpcError" && fault.error.code === Code.methodNotFound
    })
    const limited = timers.limit(isAnswered, TRIAL_TIMEOUT, () => Effect.succeed(false))
    return Effect.map(limited, (takesText) => void (takesText && textSupport.set(this.pool, "proven")))
  }
}
