/**
 * Turns an `Engine` into a `SessionStore`. It adds what the SQL and Redis stores share: escaping, size limits, versions,
 * the timeout, and the handling of driver errors and damaged rows.
 */
import { randomUUID } from "node:crypto"
import { Array as Arr, Cause, Effect, Exit, Option, Schema, type Scope } from "effect"
import { StoreError } from "../../core/Errors.ts"
import * as Opt from "../../core/internal/options.ts"
import { checkSize, toCount, toMillis } from "../../core/internal/store/limits.ts"
import { Supervisor } from "../../core/internal/supervisor.ts"
import { Timers } from "../../core/internal/timers.ts"
import type { SessionStore } from "../../core/SessionStore.ts"
import { safeMessage } from "./driver.ts"
import { escapeKey, escapeValue, keyRange, unescapeKey, unescapeValue } from "./escape.ts"

type Key = SessionStore.Key
type NewRecord = Parameters<SessionStore.Service["create"]>[0]
export type Match = Key & { readonly version: string }
/** `next` is the version that a changed record gets, and `millis` its new time to live. */
type NextVersion = { readonly next: string; readonly millis: number }
type Change = Key & NextVersion & { readonly value: string }
type Extension = Match & { readonly millis: number }
export type Rows = Effect.Effect<ReadonlyArray<unknown>, unknown>
/** False if nothing changed, because the record existed already or its version did not match. */
export type Applied = Effect.Effect<boolean, unknown>

/**
 * The operations of `SessionStore`, each as one atomic step in a database. An engine is given text that is already
 * escaped. A row that it returns counts as damaged unless it matches `Row`.
 */
export interface Engine {
  /** The database's name, for errors and logs. */
  readonly name: string
  readonly lossless: boolean
  /** Gives one row, which counts as damaged unless it matches `StampRow`. */
  readonly createStamped: (input: Change & { readonly witness: string }) => Rows
  /** Says whether it created the first record, and whether it extended the second. */
  readonly createAndExtend: (create: Change, extend: Extension) => Effect.Effect<ReadonlyArray<boolean>, unknown>
  readonly read: (input: Key) => Rows
  readonly create: (input: Change) => Applied
  readonly write: (input: Match & Change) => Applied
  readonly remove: (input: Match) => Applied
  readonly extend: (input: Extension) => Applied
  readonly claim: (input: NextVersion & { readonly space: string; readonly limit: number }) => Rows
  readonly list: (input: {
    readonly space: string
    readonly from: string
    readonly to: string
    readonly limit: number
  }) => Rows
}

export interface Settings {
  readonly timeout: number
  /** Passwords, which are masked wherever a driver's message repeats them. */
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

const StampRow = Schema.Struct({
  created: Flag,
  /** Empty if there is no such record, and otherwise a space and its value. */
  witness: Schema.String,
  time: Schema.String.check(Schema.isPattern(/^\d{1,15}$/)),
  epoch: Schema.String,
  synced: Flag
})

const isStampRow = Schema.is(StampRow)

const toRecords = (rows: ReadonlyArray<unknown>): Array<SessionStore.Record> =>
  rows.filter(Schema.is(Row)).map(({ id, value, version, expired, claimed }) => ({
    id: unescapeKey(id),
    value: unescapeValue(value),
    version,
    expired: expired === "1",
    claimed: claimed === "1"
  }))

export const make = Effect.fnUntraced(function* (
  engine: Engine,
  { timeout, secrets }: Settings
): Effect.fn.Return<SessionStore.Service, never, Scope.Scope> {
  // A driver's spans would record its errors unmasked.
  const supervisor = yield* Effect.withTracerEnabled(Supervisor.make(engine.name), false)
  const failure = (reason: StoreError["reason"], what: string): StoreError =>
    new StoreError({ reason, message: `The ${engine.name} store ${what}.` })
  const closed = (): StoreError => failure("unavailable", "has been closed")
  const late = (): StoreError =>
    failure("timeout", `did not answer within ${timeout} ms. Check that it is up and not locked, or raise timeout`)
  const toStoreError = (cause: Cause.Cause<unknown>): StoreError => {
    if (Cause.hasInterruptsOnly(cause)) return closed()
    const error = Cause.squash(cause)
    if (Cause.isTimeoutError(error)) return late()
    const message = safeMessage(error, secrets)
    return failure("unavailable", `failed: ${message}. Check that it is up and that its settings are right`)
  }
  const timers = new Timers(supervisor)
  yield* Effect.addFinalizer(() => Effect.sync(() => timers.end()))

  /**
   * Runs `operation` in a fiber of the store's own, so that it cannot join the caller's transaction, and only the timeout
   * or shutdown interrupts it. The timeout does not wait for that interruption to finish, because a driver may need an
   * answer from the hung server to finish it.
   */
  const run = <A>(operation: () => Effect.Effect<A, unknown>): Effect.Effect<A, StoreError> =>
    Effect.callback((resume) => {
      if (timers.isEnded) return resume(Effect.fail(closed()))
      // A driver's defect may quote a secret, so it becomes a failure here, before the supervisor could log it.
      const work = supervisor.fork("store", Effect.catchDefect(Effect.suspend(operation), Effect.fail))
      const giveUp = (): void => {
        const error = timers.isEnded ? closed() : late()
        stopWaiting()
        work.interruptUnsafe()
        resume(Effect.fail(error))
      }
      const timer = timers.after(timeout, giveUp, true)
      const stopWaiting = work.addObserver((exit) => {
        timers.clear(timer)
        resume(Exit.isSuccess(exit) ? Effect.succeed(exit.value) : Effect.fail(toStoreError(exit.cause)))
      })
    })

  const escaped = ({ space, id }: Key): Key => ({ space: escapeKey(space), id: escapeKey(id) })
  const escapedMatch = ({ space, id, version }: Match): Match => ({
    space: escapeKey(space),
    id: escapeKey(id),
    version: escapeKey(version)
  })

  /** Versions are random, so none repeats even after a failover or a restore. */
  const changeOf = ({ space, id, timeToLive, value }: NewRecord): Change => ({
    space: escapeKey(space),
    id: escapeKey(id),
    next: randomUUID(),
    millis: toMillis(timeToLive),
    value: escapeValue(value)
  })

  /** Creates or writes a record. */
  const put = Effect.fnUntraced(function* (input: NewRecord, apply: (change: Change) => Applied) {
    yield* checkSize(input)
    const change = changeOf(input)
    const applied = yield* run(() => apply(change))
    return applied ? Option.some(change.next) : Option.none()
  })

  const reportDamaged = (count: number, space: string): Effect.Effect<void> =>
    count === 0
      ? Effect.void
      : Effect.logWarning(`The ${engine.name} store skipped ${count} damaged record(s) in ${escapeKey(space)}.`)

  const escapedExtension = (input: Match & Pick<NewRecord, "timeToLive">): Extension => ({
    ...escapedMatch(input),
    millis: toMillis(input.timeToLive)
  })

  const createAndExtend: SessionStore.Service["createAndExtend"] = ({ create, extend }) =>
    Effect.flatMap(checkSize(create), () => {
      const change = changeOf(create)
      const both = run(() => engine.createAndExtend(change, escapedExtension(extend)))
      return Effect.map(both, ([created, extended = false]) => ({
        version: created ? Option.some(change.next) : Option.none(),
        extended
      }))
    })

  const store: SessionStore.Service = {
    durable: true,
    lossless: engine.lossless,
    createStamped: Effect.fnUntraced(function* (input) {
      yield* checkSize(input)
      const change = changeOf(input)
      const [row] = yield* run(() => engine.createStamped({ ...change, witness: escapeKey(input.witness) }))
      if (!isStampRow(row)) {
        return yield* failure("corrupt", `holds a damaged record in ${escapeKey(input.space)}. Delete it by hand`)
      }
      return {
        version: row.created === "1" ? Option.some(change.next) : Option.none(),
        witness: row.witness === "" ? Option.none() : Option.some(unescapeValue(row.witness.slice(1))),
        time: Number(row.time),
        epoch: row.epoch,
        mayBeLost: row.synced === "0"
      }
    }),
    read: Effect.fnUntraced(function* (key) {
      const rows = yield* run(() => engine.read(escaped(key)))
      const records = toRecords(rows)
      if (records.length === rows.length) return Arr.head(records)
      return yield* failure("corrupt", `holds a damaged record in ${escapeKey(key.space)}. Delete it by hand`)
    }),
    create: (input) => put(input, engine.create),
    write: (input) => put(input, (change) => engine.write({ ...change, version: escapeKey(input.version) })),
    remove: (input) => run(() => engine.remove(escapedMatch(input))),
    extend: (input) => run(() => engine.extend(escapedExtension(input))),
    claim: Effect.fnUntraced(function* ({ space, limit, timeToLive }) {
      const nextVersion = { next: randomUUID(), millis: toMillis(timeToLive) }
      // A damaged record gets a new deadline too, so it cannot fill every claim and starve the others.
      const rows = yield* run(() => engine.claim({ space: escapeKey(space), limit: toCount(limit), ...nextVersion }))
      const records = toRecords(rows)
      yield* reportDamaged(rows.length - records.length, space)
      return records
    }),
    list: Effect.fnUntraced(function* ({ space, prefix, after, limit }) {
      const range = { space: escapeKey(space), ...keyRange(prefix, after) }
      const wanted = toCount(limit)
      // Callers take a short page for the last one. If damaged rows made it short, ask again for twice as many.
      for (let asked = wanted; ; asked *= 2) {
        const rows = yield* run(() => engine.list({ ...range, limit: asked }))
        const records = toRecords(rows)
        if (records.length < wanted && rows.length === asked) continue
        yield* reportDamaged(rows.length - records.length, space)
        return records.slice(0, wanted)
      }
    })
  }
  // A wrapper that replaces `create`, as one that encrypts does, must see every record. So the shortcut is not enumerable,
  // for a wrapper that spreads the store, and is absent from one that inherits from it.
  const { create, extend } = store
  return Object.defineProperty(store, "createAndExtend", {
    get(this: SessionStore.Service) {
      return this.create === create && this.extend === extend ? createAndExtend : undefined
    }
  })
})
