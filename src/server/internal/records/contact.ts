/** This replica's contact with its durable store: whether the store hangs, and for how long it has been working. */
import { Effect, Exit, Fiber } from "effect"
import { StoreError } from "../../../core/Errors.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { SessionStore } from "../../../core/SessionStore.ts"

export interface Contact {
  /** The store. Once it hangs, operations are not sent, and fail within `PATIENCE`, until a probe gets through. */
  readonly store: SessionStore.Service
  /** Succeeds if the store takes a write now. */
  readonly probe: Effect.Effect<void, StoreError>
  /** For how long the store has taken this replica's writes without a break, in milliseconds. */
  readonly steadyFor: () => number
}

/** How long an operation waits to hear that a hung store is back. It is also the least time between two probes. */
const PATIENCE = 50
/** A failure that takes this long counts as a hang, whatever its reason. */
const SLOW_FAILURE = 500

const stillHung = (): StoreError => new StoreError({ reason: "timeout", message: "The store is still not answering." })

/**
 * `store` must have a time limit. A silence of `maxSilence` counts as a break, since a replica that has stalled for so
 * long cannot tell what the store did meanwhile.
 */
export const makeContact = (
  store: SessionStore.Service,
  space: string,
  maxSilence: number,
  supervisor: Supervisor
): Contact => {
  const now = (): number => supervisor.clock.currentTimeMillisUnsafe()
  /** Only writes count as signs of life: a store may answer reads while it refuses writes. */
  let lastWriteAt = -Infinity
  let steadySince: number | undefined
  let isHung = false
  let latestProbe: { readonly sentAt: number; readonly fiber: Fiber.Fiber<unknown, StoreError> } | undefined

  const wrote = (): void => {
    if (steadySince === undefined || now() - lastWriteAt > maxSilence) steadySince = now()
    lastWriteAt = now()
    isHung = false
  }

  /** One operation that hangs while others get through says nothing about the store. */
  const noteHang = ({ reason }: StoreError, sentAt: number): void => {
    if (lastWriteAt > sentAt || (reason !== "timeout" && now() - sentAt < SLOW_FAILURE)) return
    isHung = true
    steadySince = undefined
  }

  /** Sends a write that matches nothing, or joins one that has just been sent. It goes on if its caller leaves. */
  const sendProbe = (): Fiber.Fiber<unknown, StoreError> => {
    const sentAt = now()
    if (latestProbe && !latestProbe.fiber.pollUnsafe() && sentAt - latestProbe.sentAt < PATIENCE) {
      return latestProbe.fiber
    }
    const failed = (error: StoreError): void => {
      if (lastWriteAt <= sentAt) steadySince = undefined
      noteHang(error, sentAt)
    }
    const write = store.claim({ space: `v1/probes/${space}`, limit: 1, timeToLive: maxSilence }).pipe(
      Effect.tapError((error) => Effect.sync(() => failed(error))),
      Effect.map(wrote)
    )
    latestProbe = { sentAt, fiber: supervisor.fork("store probe", write) }
    return latestProbe.fiber
  }

  const awaitProbe: Effect.Effect<void, StoreError> = Effect.suspend(() =>
    Effect.flatMap(Fiber.await(sendProbe()), (exit) =>
      // The host's teardown interrupts the probe, which must not interrupt its caller.
      Exit.hasInterrupts(exit) ? Effect.fail(stillHung()) : Exit.asVoid(exit)
    )
  )

  const isBack = Effect.timeoutOrElse(awaitProbe, { duration: PATIENCE, orElse: () => Effect.fail(stillHung()) })

  const watched =
    <I, A>(operation: (input: I) => Effect.Effect<A, StoreError>, onSuccess: () => void) =>
    (input: I): Effect.Effect<A, StoreError> => {
      const send = Effect.suspend(() => {
        const sentAt = now()
        return Effect.mapBoth(operation(input), {
          onSuccess: (result) => {
            onSuccess()
            return result
          },
          onFailure: (error) => {
            noteHang(error, sentAt)
            // A reset socket or a full store is no outage. The probe tells them apart.
            sendProbe()
            return error
          }
        })
      })
      return Effect.suspend(() => (isHung ? Effect.andThen(isBack, send) : send))
    }

  supervisor.every("store watch", maxSilence / 3, Effect.sync(sendProbe))

  return {
    store: {
      durable: store.durable,
      read: watched(store.read, () => {}),
      list: watched(store.list, () => {}),
      create: watched(store.create, wrote),
      write: watched(store.write, wrote),
      remove: watched(store.remove, wrote),
      extend: watched(store.extend, wrote),
      claim: watched(store.claim, wrote),
      createAndExtend: store.createAndExtend && watched(store.createAndExtend, wrote)
    },
    probe: Effect.suspend(() => (isHung ? isBack : awaitProbe)),
    steadyFor: () => (steadySince === undefined || now() - lastWriteAt > maxSilence ? 0 : now() - steadySince)
  }
}
