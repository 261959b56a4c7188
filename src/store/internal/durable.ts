/** What the SQL and Redis stores share: escaping, limits, versions, the timeout, and what becomes of a bad answer. */
import { randomUUID } from "node:crypto"
import { Array as Arr, Cause, Effect, Fiber, Option, Predicate, Schema, type Scope } from "effect"
import { StoreError } from "../../core/Errors.ts"
import * as Opt from "../../core/internal/options.ts"
import { checkSize, toCount, toMillis } from "../../core/internal/store/limits.ts"
import { Supervisor } from "../../core/internal/supervisor.ts"
import type { SessionStore } from "../../core/SessionStore.ts"
import { escapeKey, escapeValue, keyRange, unescapeKey, unescapeValue } from "./escape.ts"

type Key = SessionStore.Key
type Match = Key & { readonly version: string }
/** The version that a record gets, and its time to live in milliseconds. */
type Revision = { readonly next: string; readonly millis: number }
type Rows = Effect.Effect<ReadonlyArray<unknown>, unknown>
type Applied = Effect.Effect<boolean, unknown>

/** The operations of `SessionStore`, each one atomic step in a database. All text is escaped; rows are to match `Row`. */
export interface Engine {
  /** In errors and logs. */
  readonly name: string
  readonly read: (input: Key) => Rows
  readonly create: (input: Key & Revision & { readonly value: string }) => Applied
  readonly write: (input: Match & Revision & { readonly value: string }) => Applied
  readonly remove: (input: Match) => Applied
  readonly extend: (input: Match & { readonly millis: number }) => Applied
  readonly claim: (input: Revision & { readonly space: string; readonly limit: number }) => Rows
  readonly list: (input: {
    readonly space: string
    readonly from: string
    readonly to: string
    readonly limit: number
  }) => Rows
}

export interface Settings {
  readonly timeout: number
  /** Masked wherever a driver's message repeats them. */
  readonly secrets?: ReadonlyArray<string>
}

export const options = { timeout: Opt.withDefault(Opt.positiveMillis, 5000) }

const Flag = Schema.Literals(["0", "1"])

const Row = Schema.Struct({
  id: Schema.String.check(Schema.makeFilter((id) => escapeKey(unescapeKey(id)) === id)),
  value: Schema.String,
  version: Schema.String.check(Schema.isPattern(/^[0-9a-f-]{36}$/)),
  expired: Flag,
  claimed: Flag
})

const toRecords = (rows: ReadonlyArray<unknown>): Array<SessionStore.Record> =>
  rows.filter(Schema.is(Row)).map(({ id, value, version, expired, claimed }) => ({
    id: unescapeKey(id),
    value: unescapeValue(value),
    version,
    expired: expired === "1",
    claimed: claimed === "1"
  }))

/** The innermost message. The error itself is never passed on: its fields may hold the URL or a record. */
export const explain = (error: unknown, secrets: ReadonlyArray<string> = []): string => {
  let inner = error
  for (let depth = 0; depth < 10 && inner instanceof Error; depth++) {
    const cause: unknown = inner instanceof AggregateError ? inner.errors[0] : inner.cause
    if (!(cause instanceof Error)) break
    inner = cause
  }
  const message = Predicate.hasProperty(inner, "message") ? String(inner.message) : String(inner)
  // Redis repeats the arguments of a command that it does not know.
  const shortened = message.replace(/, with args beginning with.*|\.$/s, "")
  return secrets.reduce((text, secret) => text.replaceAll(secret, "***"), shortened)
}

export const make = Effect.fnUntraced(function* (
  engine: Engine,
  { timeout, secrets }: Settings
): Effect.fn.Return<SessionStore.Service, never, Scope.Scope> {
  // A driver's spans would record its errors unmasked.
  const supervisor = yield* Effect.withTracerEnabled(Supervisor.make(engine.name), false)
  const failure = (reason: StoreError["reason"], what: string): StoreError =>
    new StoreError({ reason, message: `The ${engine.name} store ${what}.` })
  const toStoreError = (cause: Cause.Cause<unknown>): StoreError => {
    if (Cause.hasInterruptsOnly(cause)) return failure("unavailable", "has been closed")
    const error = Cause.squash(cause)
    return Cause.isTimeoutError(error)
      ? failure("timeout", `did not answer within ${timeout} ms. Check that it is up and not locked, or raise timeout`)
      : failure(
          "unavailable",
          `failed: ${explain(error, secrets)}. Check that it is up and that its settings are right`
        )
  }

  /**
   * Work runs in the store's own fiber, so it joins no transaction of the caller's, and is interrupted only by the
   * timeout or by shutdown. Nobody waits for that interruption: a driver may need the hung server to complete it.
   */
  const run = <A>(operation: () => Effect.Effect<A, unknown>): Effect.Effect<A, StoreError> =>
    Effect.suspend(() => {
      // A driver's defect may quote a secret, so it becomes a failure here, before the supervisor could log it.
      const work = supervisor.fork("store", Effect.catchDefect(Effect.suspend(operation), Effect.fail))
      const abandon = Effect.sync(() => work.interruptUnsafe())
      const bounded = supervisor.fork("store", Effect.ensuring(Effect.timeout(Fiber.join(work), timeout), abandon))
      return Effect.flatMap(Fiber.await(bounded), (exit) =>
        exit._tag === "Success" ? Effect.succeed(exit.value) : Effect.fail(toStoreError(exit.cause))
      )
    })

  const escaped = ({ space, id }: Key): Key => ({ space: escapeKey(space), id: escapeKey(id) })
  const matching = (input: Match): Match => ({ ...escaped(input), version: escapeKey(input.version) })

  /** Versions are random, so that none repeats even after the database has lost writes or been restored. */
  const put = (
    input: Parameters<SessionStore.Service["create"]>[0],
    apply: (change: Revision & { readonly value: string }) => Applied
  ): Effect.Effect<Option.Option<string>, StoreError> =>
    Effect.flatMap(checkSize(input), () => {
      const change = { next: randomUUID(), millis: toMillis(input.timeToLive), value: escapeValue(input.value) }
      return Effect.map(
        run(() => apply(change)),
        (applied) => (applied ? Option.some(change.next) : Option.none())
      )
    })

  const reportDamaged = (count: number, space: string): Effect.Effect<void> =>
    count === 0
      ? Effect.void
      : Effect.logWarning(`The ${engine.name} store skipped ${count} damaged record(s) in ${escapeKey(space)}.`)

  return {
    durable: true,
    read: Effect.fnUntraced(function* (key) {
      const rows = yield* run(() => engine.read(escaped(key)))
      const records = toRecords(rows)
      if (records.length === rows.length) return Arr.head(records)
      return yield* failure("corrupt", `holds a damaged record in ${escapeKey(key.space)}. Delete it by hand`)
    }),
    create: (input) => put(input, (change) => engine.create({ ...escaped(input), ...change })),
    write: (input) => put(input, (change) => engine.write({ ...matching(input), ...change })),
    remove: (input) => run(() => engine.remove(matching(input))),
    extend: (input) => run(() => engine.extend({ ...matching(input), millis: toMillis(input.timeToLive) })),
    claim: Effect.fnUntraced(function* ({ space, limit, timeToLive }) {
      const revision = { next: randomUUID(), millis: toMillis(timeToLive) }
      // A damaged record gets a new deadline like the rest, which sends it to the back.
      const rows = yield* run(() => engine.claim({ space: escapeKey(space), limit: toCount(limit), ...revision }))
      const records = toRecords(rows)
      yield* reportDamaged(rows.length - records.length, space)
      return records
    }),
    list: Effect.fnUntraced(function* ({ space, prefix, after, limit }) {
      const range = { space: escapeKey(space), ...keyRange(prefix, after) }
      const wanted = toCount(limit)
      // A short page means the end, so damaged records are made up for.
      for (let asked = wanted; ; asked *= 2) {
        const rows = yield* run(() => engine.list({ ...range, limit: asked }))
        const records = toRecords(rows)
        if (records.length < wanted && rows.length === asked) continue
        yield* reportDamaged(rows.length - records.length, space)
        return records.slice(0, wanted)
      }
    })
  }
})
