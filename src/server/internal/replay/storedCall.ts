/** A call as the store has it. It may be running on another replica, so a follower polls. */
import { Effect, Option, Result } from "effect"
import type { StoreError } from "../../../core/Errors.ts"
import { backoff } from "../../../core/internal/backoff.ts"
import { fail } from "../failures.ts"
import type { Archive } from "./archiver.ts"
import { cancellationIdOf, type Head, headFormat, parseLines, partIdOf } from "./format.ts"
import type { CallEnding, LoggedCall, MessageSink } from "./log.ts"

const FIRST_POLL_DELAY = 10
const MAX_POLL_DELAY = 500

interface Snapshot extends Head {
  /** It says "running", and has not been renewed in time. */
  readonly isDead: boolean
}

/** Stands for a record that cannot be decoded. Its key must not run again, and its outcome is unknown. */
const UNREADABLE: Snapshot = {
  creator: "",
  state: "running",
  count: 0,
  firstPart: 0,
  endPart: 0,
  tail: "",
  isDead: true
}

const readHead = ({ store, space }: Archive, id: string): Effect.Effect<Snapshot | undefined, StoreError> =>
  Effect.flatMap(store.read({ space, id }), (found) => {
    if (Option.isNone(found)) return Effect.undefined
    const { value, expired, claimed } = found.value
    const head = Result.getOrUndefined(headFormat.decode(value))
    return Effect.succeed(head ? { ...head, isDead: head.state === "running" && (expired || claimed) } : UNREADABLE)
  })

/** Gives no text if a part is gone, since the others may begin or end within a line. */
const readParts = Effect.fnUntraced(function* ({ store, space }: Archive, id: string, first: number, end: number) {
  let text = ""
  for (let part = first; part < end; part++) {
    const found = yield* store.read({ space, id: partIdOf(id, part) })
    if (Option.isNone(found)) return ""
    text += found.value.value
  }
  return text
})

const follow = Effect.fnUntraced(function* (
  archive: Archive,
  id: string,
  first: Snapshot,
  after: number,
  reader: MessageSink
): Effect.fn.Return<CallEnding, StoreError> {
  let [seen, nextPart, quietPolls, hasGap] = [after, 0, 0, false]
  // A record by another creator is a later one for the same key, and says nothing of this call.
  for (let head: Snapshot | undefined = first; head?.creator === first.creator; head = yield* readHead(archive, id)) {
    if (head.count > seen) {
      const parts = yield* readParts(archive, id, Math.max(nextPart, head.firstPart), head.endPart)
      for (const { json, index } of parseLines(parts + head.tail)) {
        if (index <= seen) continue
        hasGap ||= index > seen + 1
        seen = index
        const taken = reader(json, index)
        if (taken) yield* Effect.promise(() => taken)
      }
      hasGap ||= head.count > seen
      seen = head.count
      quietPolls = 0
    }
    nextPart = head.endPart
    if (head.state !== "running") return hasGap ? "lost" : head.state
    if (head.isDead) break
    yield* Effect.sleep(backoff(++quietPolls, MAX_POLL_DELAY, FIRST_POLL_DELAY))
  }
  return "lost"
})

export const findStored = (archive: Archive, id: string): Effect.Effect<LoggedCall | undefined, StoreError> =>
  Effect.map(readHead(archive, id), (head) => {
    const { store, space, holdTimeToLive: timeToLive, onError } = archive
    if (!head) return undefined
    const { principal, requestIds, state, count } = head
    return {
      principal,
      requestIds,
      isOverAt: (index) => state !== "running" && index >= count,
      follow: (after, reader) =>
        Effect.catch(follow(archive, id, head, after, reader), (error) =>
          Effect.as(
            Effect.sync(() => onError(error)),
            undefined
          )
        ),
      cancel: () =>
        state === "running"
          ? Effect.catch(Effect.asVoid(store.create({ space, id: cancellationIdOf(id), value: "", timeToLive })), () =>
              fail("store")
            )
          : Effect.void
    }
  })
