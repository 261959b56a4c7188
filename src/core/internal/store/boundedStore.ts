import { Cause, Effect } from "effect"
import { StoreError } from "../../Errors.ts"
import type { SessionStore } from "../../SessionStore.ts"
import type { Timers } from "../timers.ts"

/**
 * The store, with every operation ending in a result or a `StoreError` within `timeout` milliseconds. A user's own
 * store may hang or die. The first defect after a success is logged. `timers` make the limit cheaper, for an owner
 * that uses the store only while they run.
 */
export const boundedStore = (store: SessionStore.Service, timeout: number, timers?: Timers): SessionStore.Service => {
  let isBroken = false
  const late = (): Effect.Effect<never, StoreError> =>
    Effect.fail(new StoreError({ reason: "timeout", message: `The store did not answer within ${timeout} ms.` }))
  const died = (defect: unknown): Effect.Effect<never, StoreError> => {
    const message = "The store died with a defect."
    const log = isBroken ? Effect.void : Effect.logError(message, Cause.die(defect))
    isBroken = true
    return Effect.andThen(log, Effect.fail(new StoreError({ reason: "unavailable", message })))
  }
  const answered = <A>(result: A): A => {
    isBroken = false
    return result
  }
  const bound =
    <I, A>(operation: (input: I) => Effect.Effect<A, StoreError>) =>
    (input: I): Effect.Effect<A, StoreError> => {
      const answer = Effect.catchDefect(
        Effect.map(
          Effect.suspend(() => operation(input)),
          answered
        ),
        died
      )
      return timers?.limit(answer, timeout, late) ?? Effect.timeoutOrElse(answer, { duration: timeout, orElse: late })
    }
  return {
    durable: store.durable,
    lossless: store.lossless === true,
    createStamped: store.createStamped && bound(store.createStamped.bind(store)),
    createAndExtend: store.createAndExtend && bound(store.createAndExtend.bind(store)),
    read: bound((input) => store.read(input)),
    create: bound((input) => store.create(input)),
    write: bound((input) => store.write(input)),
    remove: bound((input) => store.remove(input)),
    extend: bound((input) => store.extend(input)),
    claim: bound((input) => store.claim(input)),
    list: bound((input) => store.list(input))
  }
}
