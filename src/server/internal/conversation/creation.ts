import { randomUUID } from "node:crypto"
import { Effect, Exit, Predicate } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import { MAX_DATA_BYTES, toData } from "../../../core/internal/store/recordFormat.ts"
import type { Conversation } from "../../Conversations.ts"
import type { HostError } from "../../HostError.ts"
import { fail } from "../failures.ts"
import type { StillHeld } from "../records/custody.ts"
import type { HostRecord } from "../records/format.ts"
import type { RecordRepository } from "../records/repository.ts"
import type { StoredRecord } from "../records/storedRecord.ts"
import type { Settings } from "../settings.ts"
import type { Telemetry } from "../telemetry.ts"

/**
 * Records an id, runs `conversations.create`, and records its result. The caller holds the lock for it, and its record
 * is up to date. An id whose `create` failed, or whose process died during it, is never tried again.
 */
export type CreateConversation = (record: StoredRecord, stillHeld: StillHeld) => Effect.Effect<Conversation, HostError>

/** One id for which `create` has run, or is about to. */
type Attempt = NonNullable<HostRecord["conversation"]>

const EVEN_IF_ENDED = { evenIfEnded: true }

const NOT_JSON =
  "conversations.create returned a live object, and data keeps only its JSON. Keep such things in a map of your own, by id."

/** The record's conversation, if it has been created. */
export const conversationOf = ({ value: { conversation, principal } }: StoredRecord): Conversation | undefined =>
  conversation?.created ? { id: conversation.id, principal, data: conversation.data } : undefined

/** Whether JSON drops more of a value than its undefined properties. The value must have no cycle. */
const isLive = (value: unknown): boolean => {
  if (!Predicate.isObjectOrArray(value)) return Predicate.isFunction(value)
  if (Predicate.hasProperty(value, "toJSON")) return false
  const isPlain = Array.isArray(value) || [Object.prototype, null].includes(Object.getPrototypeOf(value))
  return !isPlain || Object.values(value).some(isLive)
}

/** Replaces the attempt with this id, unless another replica has replaced it already. */
const replace = (record: StoredRecord, id: string, conversation: Attempt | undefined): Effect.Effect<void, HostError> =>
  record.save((value) => (value.conversation?.id === id ? { ...value, conversation } : value), EVEN_IF_ENDED)

export const makeCreateConversation = (
  { name, conversations, reaper }: Pick<Settings, "name" | "conversations" | "reaper">,
  records: RecordRepository,
  telemetry: Pick<Telemetry, "warn" | "conversation">
): CreateConversation => {
  /** Moves an attempt to a record of its own, so that it is deleted while its session goes on. */
  const abandon = Effect.fnUntraced(function* (record: StoredRecord, attempt: Attempt) {
    const orphan = records.draft("request", attempt.id, { principal: record.value.principal, conversation: attempt })
    // Another replica may have abandoned the same attempt already, without its data.
    yield* orphan.save((value) => (attempt.created ? { ...value, conversation: attempt } : value), EVEN_IF_ENDED)
    records.orphan(orphan)
    yield* replace(record, attempt.id, undefined)
  })

  /** Abandons a created conversation, unless the write that seemed to fail has recorded it after all. */
  const abandonIfUnrecorded = Effect.fnUntraced(function* (record: StoredRecord, created: Attempt) {
    // Writing the record unchanged brings it up to date, and its new version defeats a write that is still on its way.
    const rewrite = record.save((value) => value, EVEN_IF_ENDED)
    yield* Effect.catch(rewrite, (error) => (error.reason === "gone" ? Effect.void : Effect.fail(error)))
    if (conversationOf(record)?.id !== created.id) yield* abandon(record, created)
  })

  /** Retries a write while the store is away. `Effect.retry` would set up a schedule for every conversation. */
  const throughOutage = (write: Effect.Effect<void, HostError>, retries = 20): Effect.Effect<void, HostError> =>
    Effect.catch(write, (error) =>
      error.reason === "store" && retries > 0
        ? Effect.delay(throughOutage(write, retries - 1), reaper.holdTimeToLive / 30)
        : Effect.fail(error)
    )

  const toStorable = (value: unknown): Effect.Effect<Attempt["data"], string> => {
    const data = toData(value)
    if (data === undefined && value !== undefined) {
      return Effect.fail(`It must return nothing, or JSON of at most ${MAX_DATA_BYTES} bytes.`)
    }
    // Only a warning, because an arrow function often returns a Map or a Set by accident.
    if (isLive(value)) telemetry.warn("data", NOT_JSON)
    return Effect.succeed(data)
  }

  return Effect.fnUntraced(function* (record, stillHeld) {
    const existing = conversationOf(record)
    if (existing) return existing
    const id = record.policy.kind === "conversation" ? record.id : randomUUID()
    const { principal, conversation: earlier } = record.value
    if (earlier) yield* abandon(record, earlier)
    if (records.reaper.isFull()) return yield* fail("backlog")
    yield* record.save((value) => ({ ...value, conversation: value.conversation ?? { id, created: false } }))
    const isStillOurs = Effect.suspend(() => (record.value.conversation?.id === id ? Effect.void : fail("lapsed")))
    yield* isStillOurs
    yield* stillHeld

    const create = runCallback(() => conversations.create?.({ id, principal }))
    const result = yield* Effect.exit(Effect.flatMap(create, toStorable))
    if (Exit.isFailure(result)) {
      yield* Effect.logError(`${name}: conversations.create failed.`, result.cause)
      // If this fails too, the attempt stays in the record, for the next use or the reaper.
      yield* Effect.ignore(abandon(record, { id, created: false }))
      return yield* fail("create")
    }
    telemetry.conversation("created", { id, principal })

    // `delete` needs the data, so it is written even if the session has ended meanwhile, and through a short outage.
    const created = { id, created: true, data: result.value }
    const recorded = Effect.andThen(throughOutage(replace(record, id, created)), isStillOurs)
    yield* Effect.tapError(recorded, () => Effect.sync(() => records.persist(abandonIfUnrecorded(record, created))))
    return { id, principal, data: created.data }
  })
}
