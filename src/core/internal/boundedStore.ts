import { Effect } from "effect"
import { StoreError } from "../Errors.ts"
import type { SessionStore } from "../SessionStore.ts"

/** The store, with every operation ending in a result or a `StoreError` within `timeout` milliseconds. */
export const boundedStore = (store: SessionStore.Service, timeout: number): SessionStore.Service => {
  const late = (): StoreError =>
    new StoreError({ reason: "timeout", message: `The store did not answer within ${timeout} ms.` })
  const broken = (): StoreError => new StoreError({ reason: "unavailable", message: "The store failed with a defect." })
  const bound =
    <I, A>(operation: (input: I) => Effect.Effect<A, StoreError>) =>
    (input: I): Effect.Effect<A, StoreError> =>
      Effect.suspend(() => operation(input)).pipe(
        Effect.catchDefect(() => Effect.fail(broken())),
        Effect.timeoutOrElse({ duration: timeout, orElse: () => Effect.fail(late()) })
      )
  return {
    durable: store.durable,
    read: bound((input) => store.read(input)),
    create: bound((input) => store.create(input)),
    write: bound((input) => store.write(input)),
    remove: bound((input) => store.remove(input)),
    extend: bound((input) => store.extend(input)),
    claim: bound((input) => store.claim(input)),
    list: bound((input) => store.list(input))
  }
}
