import { Cause, Effect } from "effect"
import { StoreError } from "../../Errors.ts"
import type { SessionStore } from "../../SessionStore.ts"

/**
 * The store, with every operation ending in a result or a `StoreError` within `timeout` milliseconds. A user's own
 * store may hang or die. The first defect after a success is logged.
 */
export const boundedStore = (store: SessionStore.Service, timeout: number): SessionStore.Service => {
  let isBroken = false
  const late = (): StoreError =>
    new StoreError({ reason: "timeout", message: `The store did not answer within ${timeout} ms.` })
  const died = (defect: unknown): Effect.Effect<never, StoreError> => {
    const message = "The store died with a defect."
    const log = isBroken ? Effect.void : Effect.logError(message, Cause.die(defect))
    isBroken = true
    return Effect.andThen(log, Effect.fail(new StoreError({ reason: "unavailable", message })))
  }
  const answered = Effect.sync(() => {
    isBroken = false
  })
  const bound =
    <I, A>(operation: (input: I) => Effect.Effect<A, StoreError>) =>
    (input: I): Effect.Effect<A, StoreError> =>
      Effect.suspend(() => operation(input)).pipe(
        Effect.tap(answered),
        Effect.catchDefect(died),
        Effect.timeoutOrElse({ duration: timeout, orElse: () => Effect.fail(late()) })
      )
  return {
    durable: store.durable,
    lossless: store.lossless === true,
    createStamped: store.createStamped && bound(store.createStamped.bind(store)),
    read: bound((input) => store.read(input)),
    create: bound((input) => store.create(input)),
    write: bound((input) => store.write(input)),
    remove: bound((input) => store.remove(input)),
    extend: bound((input) => store.extend(input)),
    claim: bound((input) => store.claim(input)),
    list: bound((input) => store.list(input))
  }
}
