import { randomUUID } from "node:crypto"
import { Effect, Exit, Predicate, Schedule } from "effect"
import { MAX_DATA_BYTES, toData } from "../../../core/internal/store/recordFormat.ts"
import type { Conversation } from "../../Conversations.ts"
import type { HostError } from "../../HostError.ts"
import { fail } from "../failures.ts"
import { settle } from "../settle.ts"
import type { Ledger } from "./ledger.ts"
import type { HostRecord } from "./records.ts"
import type { Row } from "./row.ts"

type Attempt = NonNullable<HostRecord["conversation"]>

/** The record's conversation, if it has been created. */
export const conversationOf = ({ conversation, principal }: HostRecord): Conversation | undefined =>
  conversation?.created ? { id: conversation.id, principal, data: conversation.data } : undefined

/** Gives an attempt a record of its own, so that it is deleted while its session goes on. */
const abandon = (ledger: Ledger, row: Row, attempt: Attempt): Effect.Effect<void, HostError> => {
  const orphan = ledger.draft("request", attempt.id, { principal: row.record.principal, conversation: attempt })
  return Effect.andThen(
    Effect.map(
      // It may have been abandoned already, by someone who did not have its data.
      orphan.save((record) => (attempt.created ? { ...record, conversation: attempt } : record), true),
      () => ledger.orphan(orphan)
    ),
    row.save(
      (record) => (record.conversation?.id === attempt.id ? { ...record, conversation: undefined } : record),
      true
    )
  )
}

/** Abandons what was created, unless a write that seemed to fail has recorded it after all. */
const disown = (ledger: Ledger, row: Row, created: Attempt): Effect.Effect<void, HostError> =>
  // Writing the record as it is finds that out, and voids any such write that is still on its way.
  row
    .save((record) => record, true)
    .pipe(
      Effect.catchIf(
        ({ reason }) => reason === "gone",
        () => Effect.void
      ),
      Effect.andThen(() =>
        conversationOf(row.record)?.id === created.id ? Effect.void : abandon(ledger, row, created)
      )
    )

const NOT_JSON =
  "conversations.create returned a live object, and data keeps only its JSON. Keep such things in a map of your own, by id."

/** Whether JSON drops more of a value than its undefined properties. It has no cycle. */
const isLive = (value: unknown): boolean => {
  if (!Predicate.isObjectOrArray(value)) return Predicate.isFunction(value)
  if (Predicate.hasProperty(value, "toJSON")) return false
  const isPlain = Array.isArray(value) || [Object.prototype, null].includes(Object.getPrototypeOf(value))
  return !isPlain || Object.values(value).some(isLive)
}

const runCreate = (
  { settings, telemetry }: Ledger,
  input: Omit<Conversation, "data">
): Effect.Effect<Attempt["data"], unknown> =>
  Effect.flatMap(
    settle(() => settings.conversations.create?.(input)),
    (value) => {
      const data = toData(value)
      if (data === undefined && value !== undefined) {
        return Effect.fail(`It must return nothing, or JSON of at most ${MAX_DATA_BYTES} bytes.`)
      }
      // No failure, because an arrow function often returns a Map or a Set by accident.
      return Effect.as(isLive(value) ? telemetry.warn("data", NOT_JSON) : Effect.void, data)
    }
  )

/**
 * Records an id, runs `create`, and records its result. The caller is the only one at it, and has a current record.
 * An id whose `create` failed, or whose process died in it, is never tried again.
 */
export const create = Effect.fnUntraced(function* (
  ledger: Ledger,
  row: Row,
  id: string = randomUUID()
): Effect.fn.Return<Conversation, HostError> {
  const existing = conversationOf(row.record)
  if (existing) return existing
  const { principal, conversation: earlier } = row.record
  if (earlier) yield* abandon(ledger, row, earlier)
  if (ledger.reaping.isFull()) return yield* fail("backlog")
  yield* row.save((record) => ({ ...record, conversation: record.conversation ?? { id, created: false } }))
  if (row.record.conversation?.id !== id) return yield* fail("lapsed")

  const result = yield* Effect.exit(runCreate(ledger, { id, principal }))
  if (Exit.isFailure(result)) {
    yield* Effect.logError(`${ledger.settings.name}: conversations.create failed.`, result.cause)
    // If this fails too, the attempt stays in the record, for the next use or the reaper.
    yield* Effect.ignore(abandon(ledger, row, { id, created: false }))
    return yield* fail("create")
  }
  ledger.telemetry.conversation("created", { id, principal })

  // `delete` needs the data, so it is written even if the session has ended meanwhile, and through a short outage.
  const created = { id, created: true, data: result.value }
  const { holdTimeToLive } = ledger.settings.reaper
  const saved = row.save(
    (record) => (record.conversation?.id === id ? { ...record, conversation: created } : record),
    true
  )
  yield* saved.pipe(
    Effect.retry({
      while: ({ reason }) => reason === "store",
      schedule: Schedule.spaced(holdTimeToLive / 30),
      times: 20
    }),
    Effect.andThen(() => (row.record.conversation?.id === id ? Effect.void : fail("lapsed"))),
    Effect.tapError(() => Effect.sync(() => ledger.persist(disown(ledger, row, created))))
  )
  return { id, principal, data: created.data }
})
