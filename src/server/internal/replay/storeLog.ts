/** The log of a host with a durable store. A call is served from memory until the store has all of it. */

import { randomUUID } from "node:crypto"
import type { RequestId } from "@modelcontextprotocol/server"
import { Effect, Fiber, Option, type Scope, Semaphore } from "effect"
import type { StoreError } from "../../../core/Errors.ts"
import { monotonicMillis } from "../../../core/internal/monotonic.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { HostError } from "../../HostError.ts"
import { fail } from "../failures.ts"
import type { CommonSettings, ReplaySettings } from "../settings.ts"
import { type Archive, Archiver } from "./archiver.ts"
import { Budget } from "./budget.ts"
import { type Head, headFormat, headIdOf } from "./format.ts"
import type { Entered, Log, LoggedCall } from "./log.ts"
import { makeLogRecords, type Space } from "./logRecord.ts"
import { findStored } from "./storedCall.ts"
import { sweepStore } from "./sweep.ts"
import { type Keeper, Transcript } from "./transcript.ts"
import type { Standing } from "./verdicts.ts"

/** How many records one principal may create through one replica in each time to live. */
const MAX_RECORDS = 1_000_000

/** How many replies are taken out of the store at a time, to make room. */
const ERASURES = 16
/** While so many wait for that, no new reply is kept. */
const MAX_WAITING_ERASURES = 64

/** The size of a call's transcript and archiver, and of its head in the store. */
const CALL_BYTES = 1280

const newHead = (
  principal: string | undefined,
  about: { expiresAt: number } | { requestIds: ReadonlyArray<RequestId> }
): Head => ({
  creator: randomUUID(),
  principal,
  ...about,
  state: "running",
  count: 0,
  firstPart: 0,
  endPart: 0,
  tail: ""
})

export const makeStoreLog = Effect.fnUntraced(function* (
  { timeToLive, maxBytes }: ReplaySettings,
  { reaper: { holdTimeToLive, sweepInterval }, drainTimeout }: Pick<CommonSettings, "reaper" | "drainTimeout">,
  { store, space }: Space,
  supervisor: Supervisor,
  storeFailed: (error: StoreError) => void
): Effect.fn.Return<Log, never, Scope.Scope> {
  const now = (): number => monotonicMillis(supervisor.clock)
  const archive: Archive = { store, space, timeToLive, holdTimeToLive, now, onError: storeFailed }
  const records = makeLogRecords(archive, supervisor)
  /** The calls of which the store does not have the end yet, by id. */
  const local = new Map<string, Transcript>()
  const archivers = new WeakMap<Transcript, Archiver>()
  const writing = new Set<Fiber.Fiber<void>>()
  const created = new Map<string | undefined, number>()
  const erasures = Semaphore.makeUnsafe(ERASURES)
  let waitingErasures = 0
  /** Set from a failed create until the store has answered again. Meanwhile nothing more is sent that may land late. */
  let isAway = false
  let probe: Fiber.Fiber<Standing, HostError> | undefined

  const reported = <A>(operation: Effect.Effect<A, StoreError>): Effect.Effect<A, HostError> =>
    Effect.catch(operation, (error) => {
      storeFailed(error)
      return fail("store")
    })

  const startProbe = (): Fiber.Fiber<Standing, HostError> => {
    if (probe && !probe.pollUnsafe()) return probe
    const read = Effect.tap(reported(records.read), () => Effect.sync(() => (isAway = false)))
    probe = supervisor.fork("replay probe", read)
    return probe
  }
  const probed = Effect.suspend(() => Fiber.join(startProbe()))
  const markAway = Effect.sync(() => {
    isAway = true
    startProbe()
  })

  const budget: Budget<Transcript> = new Budget(
    () => maxBytes,
    (transcript, hasExpired) => {
      const archiver = archivers.get(transcript)
      transcript.messages = undefined
      if (local.get(transcript.id) === transcript) archiver?.onDropped()
      else if (archiver && !hasExpired && !isAway) {
        waitingErasures++
        const erased = erasures.withPermit(Effect.ignore(reported(archiver.erase())))
        supervisor.fork("replay erasure", erased).addObserver(() => waitingErasures--)
      }
    }
  )

  const keeper: Keeper = {
    budget,
    callBytes: CALL_BYTES,
    isBehind: () => waitingErasures >= MAX_WAITING_ERASURES,
    onMessage: (transcript) => archivers.get(transcript)?.onChange(),
    hasMoved: (transcript) => transcript.count > 0 && local.get(transcript.id) !== transcript,
    onEnd: (transcript) => {
      transcript.deadline = now() + timeToLive
      budget.reschedule(transcript)
      archivers.get(transcript)?.onChange()
    }
  }

  const write = (work: Effect.Effect<void>, onDone: () => void): void => {
    const fiber = supervisor.fork("replay write", work)
    writing.add(fiber)
    fiber.addObserver(() => {
      writing.delete(fiber)
      onDone()
    })
  }

  /** The transcript stays in the budget after it has left memory, so that `maxBytes` bounds what the store has too. */
  const own = (callId: string, id: string, head: Head, version: string): Transcript => {
    const transcript = new Transcript(keeper, callId, head.principal, head.requestIds)
    const archiver = new Archiver(archive, transcript, id, head, version)
    local.set(callId, transcript)
    archivers.set(transcript, archiver)
    write(archiver.run(timeToLive), () => {
      if (local.get(callId) === transcript) local.delete(callId)
      transcript.messages = undefined
      archiver.release()
    })
    return transcript
  }

  /** A create that failed may have been applied. Its record would say "running", and the repeat would end as unknown. */
  const markUnrun = (callId: string, id: string, head: Head): void => {
    const transcript = new Transcript(keeper, callId, head.principal)
    const archiver = new Archiver(archive, transcript, id, head, undefined)
    transcript.abandon()
    archiver.onChange()
    write(archiver.run(holdTimeToLive), () => {})
  }

  const countRecord = (principal: string | undefined): boolean => {
    const count = created.get(principal) ?? 0
    if (count < MAX_RECORDS) created.set(principal, count + 1)
    return count < MAX_RECORDS
  }

  const find = (callId: string): Effect.Effect<LoggedCall | undefined, HostError> =>
    Effect.suspend(() => {
      const transcript = local.get(callId)
      return transcript ? Effect.succeed(transcript) : reported(findStored(archive, headIdOf(callId)))
    })

  const found = (callId: string): Effect.Effect<Entered> =>
    Effect.match(find(callId), {
      onSuccess: (call) => ({ _tag: "Found", call }),
      onFailure: () => ({ _tag: "Unread" })
    })

  const enter: Log["enter"] = Effect.fnUntraced(function* (
    { text, expiresAt },
    principal
  ): Effect.fn.Return<Entered, HostError> {
    const running = local.get(text)
    if (running) return { _tag: "Found", call: running }
    if (!countRecord(principal)) return yield* fail("capacity")
    if (isAway) yield* probed
    const [id, head] = [headIdOf(text), newHead(principal, { expiresAt })]
    const creation = records.create({ id, value: headFormat.encode(head), timeToLive: holdTimeToLive })
    const failed = Effect.map(markAway, () => markUnrun(text, id, head))
    const { version, standing } = yield* Effect.tapError(reported(creation), () => failed)
    if (version === undefined) return yield* found(text)
    return { _tag: "Created", call: own(text, id, head, version), standing }
  })

  const openStream: Log["openStream"] = (callId, principal, requestIds) =>
    Effect.suspend(() => {
      if (isAway) startProbe()
      if (isAway || !countRecord(principal)) return Effect.undefined
      const [id, head] = [headIdOf(callId), newHead(principal, { requestIds })]
      return Effect.matchEffect(
        reported(store.create({ space, id, value: headFormat.encode(head), timeToLive: holdTimeToLive })),
        {
          onSuccess: (version) =>
            Effect.succeed(Option.isSome(version) ? own(callId, id, head, version.value) : undefined),
          onFailure: () => Effect.as(markAway, undefined)
        }
      )
    })

  const sweep = Effect.suspend(() => {
    budget.dropExpired(now())
    return Effect.ignore(reported(sweepStore(archive, records)))
  })
  supervisor.every("replay sweep", sweepInterval, sweep)
  supervisor.every(
    "replay count",
    timeToLive,
    Effect.sync(() => created.clear())
  )
  // The sessions have closed by now, so each call has its last message.
  yield* Effect.addFinalizer(() => Effect.timeoutOption(Fiber.awaitAll([...writing]), drainTimeout))

  return {
    standing: reported(records.read),
    estimate: Effect.suspend(() => {
      const standing = records.estimate()
      return standing ? Effect.succeed(standing) : probed
    }),
    enter,
    openStream,
    find
  }
})
