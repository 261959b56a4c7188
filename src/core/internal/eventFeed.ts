import { type Cause, Effect, Queue, type Scope, Stream } from "effect"

/** A reader that falls this far behind loses the oldest of its unread events, notifications or progress reports. */
export const MAX_UNREAD = 1024

/** Events for any number of readers. A slow reader holds nothing up. */
interface EventFeed<A> {
  readonly publish: (event: A) => void
  /** Ends when the feed's scope has closed and the reader has taken all that was published before. */
  readonly stream: Stream.Stream<A>
}

export const makeEventFeed = Effect.fnUntraced(function* <A>(): Effect.fn.Return<EventFeed<A>, never, Scope.Scope> {
  const readers = new Set<Queue.Queue<A, Cause.Done>>()
  let isEnded = false
  yield* Effect.addFinalizer(() =>
    Effect.sync(() => {
      isEnded = true
      for (const queue of readers) Queue.endUnsafe(queue)
    })
  )
  const register = (queue: Queue.Queue<A, Cause.Done>): Effect.Effect<unknown, never, Scope.Scope> =>
    Effect.acquireRelease(
      Effect.sync(() => (isEnded ? Queue.endUnsafe(queue) : readers.add(queue))),
      () => Effect.sync(() => readers.delete(queue))
    )
  return {
    publish: (event) => readers.forEach((queue) => Queue.offerUnsafe(queue, event)),
    stream: Stream.callback(register, { bufferSize: MAX_UNREAD, strategy: "sliding" })
  }
})
