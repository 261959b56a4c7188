/** What `conversations.open` gives: the part of a conversation that cannot be stored, and so lives in one process. */
import { type Cause, Effect, Exit, Fiber, Option, Scope } from "effect"
import { type CallbackResult, runCallback } from "../../../core/internal/callback.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { Conversation } from "../../Conversations.ts"
import { HostError } from "../../HostError.ts"
import { fail, whenAborted } from "../failures.ts"
import type { RecordRepository } from "../records/repository.ts"
import type { StoredRecord } from "../records/storedRecord.ts"
import type { Handler } from "./owner.ts"

/**
 * The value of one loaded conversation. It is opened by the first handler and closed after the last. In between its
 * record is pinned, so that this process does not run `delete`.
 */
export interface ConversationValue {
  /** The same handler, given `conversation.value`. */
  readonly provideTo: <A, E>(handler: Handler<A, E>) => Handler<A, E | HostError>
  /** Closes the value once its handlers have settled, and then calls `onClosed`. Call it once. */
  readonly close: (onClosed: () => void) => void
  /** Waits for a close that has begun, for at most `drainTimeout`. */
  readonly closed: Effect.Effect<void>
}

export interface ConversationValues {
  /** `onLost` is called if the record turns out to have ended on another replica. */
  readonly make: (record: StoredRecord, onLost: () => void) => ConversationValue
  /** Waits for every close that has begun. */
  readonly closed: Effect.Effect<void>
}

interface ValueSettings {
  readonly name: string
  readonly drainTimeout: number
  readonly reaper: { readonly timeout: number; readonly holdTimeToLive: number }
  readonly conversations: { readonly open?: ((conversation: Conversation) => CallbackResult<unknown>) | undefined }
}

/** One run of `open` that has not failed. */
interface Opening {
  readonly scope: Scope.Closeable
  readonly fiber: Fiber.Fiber<unknown, HostError>
}

/** An `open` outlasts the handlers that wait for it, so one that hangs would block every later one. */
const OPEN_TIMEOUT = 5 * 60_000

const NOT_OPENED = "The conversation could not be opened."

/** Gives nothing for a host without `conversations.open`. */
export const makeConversationValues = (
  { name, conversations: { open }, drainTimeout, reaper }: ValueSettings,
  records: Pick<RecordRepository, "pin" | "load">,
  supervisor: Supervisor
): ConversationValues | undefined => {
  if (!open) return undefined
  /** By record key. A conversation that is loaded again waits for these, since both values may need the same files. */
  const closings = new Map<string, Fiber.Fiber<void>>()

  // Not the supervisor's fibers: the host's teardown must neither wait for a close that hangs, nor cancel one that is due.
  const detach = Effect.runForkWith(supervisor.context)

  const awaitFiber = (fiber: Fiber.Fiber<unknown, unknown> | undefined): Effect.Effect<void> =>
    fiber ? Effect.asVoid(Fiber.await(fiber)) : Effect.void

  const release = (scope: Scope.Closeable, exit: Exit.Exit<unknown, unknown>): Effect.Effect<void> =>
    Effect.catchCause(Scope.close(scope, exit), (cause) =>
      Effect.logError(`${name}: the value of a conversation failed to close.`, cause)
    )

  const startOpening = ({ key }: StoredRecord, conversation: Conversation): Opening => {
    const scope = Scope.makeUnsafe()
    const onFailure = Effect.fnUntraced(function* (cause: Cause.Cause<unknown>) {
      yield* Effect.logError(`${name}: conversations.open failed.`, cause)
      yield* release(scope, Exit.failCause(cause))
      return yield* new HostError({ reason: "create", message: NOT_OPENED })
    })
    // A promise cannot be interrupted, so it is left behind. If it gives a value after all, the closed scope releases that.
    const inTime = Effect.suspend(() => {
      const running = detach(
        Scope.provide(
          runCallback(() => open(conversation)),
          scope
        )
      )
      return Effect.timeout(Fiber.join(running), OPEN_TIMEOUT).pipe(
        Effect.tapError(() => Effect.sync(() => running.interruptUnsafe())),
        Effect.onInterrupt(() => Fiber.interrupt(running))
      )
    })
    const opened = awaitFiber(closings.get(key)).pipe(Effect.andThen(inTime), Effect.catchCause(onFailure))
    return { scope, fiber: detach(opened) }
  }

  /** An `open` that still runs is interrupted. A close that takes too long goes on, but nothing waits for it. */
  const finish = Effect.fnUntraced(function* ({ scope, fiber }: Opening) {
    const closing = detach(Effect.andThen(Fiber.interrupt(fiber), release(scope, Exit.void)))
    if (Option.isSome(yield* Effect.timeoutOption(Fiber.await(closing), reaper.timeout))) return
    yield* Effect.logWarning(`${name}: the value of a conversation did not close within ${reaper.timeout} ms.`)
  })

  /** Ends once another replica has ended the record. It only reads, so an open value keeps no conversation alive. */
  const untilEnded = ({ policy, id, value }: StoredRecord): Effect.Effect<void> => {
    const check = Effect.catch(records.load(policy.kind, id, value.principal), (error) =>
      error.reason === "gone" ? Effect.fail(error) : Effect.void
    )
    return Effect.ignore(Effect.forever(Effect.delay(check, reaper.holdTimeToLive / 3)))
  }

  const make: ConversationValues["make"] = (record, onLost) => {
    const { key } = record
    let handlers = 0
    let opening: Opening | undefined
    let unpin: (() => void) | undefined
    let watcher: Fiber.Fiber<void> | undefined
    /** Set by `close`. From then on no handler starts. */
    let onClosed: (() => void) | undefined

    const valueFor = (conversation: Conversation): Effect.Effect<unknown, HostError> => {
      unpin ??= records.pin(record)
      if (record.policy.isShared) watcher ??= supervisor.loop("value watch", Effect.map(untilEnded(record), onLost))
      const exit = opening?.fiber.pollUnsafe()
      if (!opening || (exit && Exit.isFailure(exit))) opening = startOpening(record, conversation)
      return Fiber.join(opening.fiber)
    }

    const closeIfDone = (): void => {
      if (!onClosed || handlers > 0) return
      const onDone = onClosed
      watcher?.interruptUnsafe()
      if (!opening) {
        onDone()
        return
      }
      const closing = detach(Effect.andThen(finish(opening), awaitFiber(closings.get(key))))
      closings.set(key, closing)
      closing.addObserver(() => {
        if (closings.get(key) === closing) closings.delete(key)
        onDone()
        // Last, because it wakes a shutdown at once, which must find the orphan in the backlog.
        unpin?.()
      })
    }

    const settled = Effect.sync(() => {
      handlers--
      closeIfDone()
    })

    const provideTo = <A, E>({ run, ...handler }: Handler<A, E>): Handler<A, E | HostError> => ({
      ...handler,
      run: (conversation, signal, stillHeld = Effect.void) =>
        Effect.suspend(() => {
          if (onClosed) return fail("gone")
          handlers++
          const opened = Effect.suspend(() => Effect.raceFirst(valueFor(conversation), whenAborted(signal)))
          const work = Effect.flatMap(
            Effect.tap(opened, stillHeld),
            (value): Effect.Effect<A, E | HostError> =>
              signal.aborted ? Effect.fail(signal.reason) : run({ ...conversation, value }, signal)
          )
          // A promise may outlast the host's teardown. Its fiber then does too, and closes the value after it.
          return Effect.flatMap(
            Effect.forkDetach(Effect.ensuring(work, settled), { startImmediately: true }),
            Fiber.join
          )
        })
    })

    return {
      provideTo,
      close: (callback) => {
        onClosed = callback
        closeIfDone()
      },
      closed: Effect.suspend(() => Effect.asVoid(Effect.timeoutOption(awaitFiber(closings.get(key)), drainTimeout)))
    }
  }

  return { make, closed: Effect.suspend(() => Effect.asVoid(Fiber.awaitAll([...closings.values()]))) }
}
