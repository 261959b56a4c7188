/** A session's stream for notifications gives up its socket when descriptors are short, until the session is used. */
import { Clock, Effect, Latch } from "effect"
import { descriptors, type Spare } from "../../../core/internal/descriptors.ts"

/** How often a stream that has given way looks for room. */
const ROOM_CHECK = 5000

class HeldStream implements Spare {
  usedAt: number
  /** Closed while the stream has given way. */
  readonly isWanted = Latch.makeUnsafe(true)
  cut: (() => void) | undefined

  constructor(now: number) {
    this.usedAt = now
  }

  close(): void {
    this.isWanted.closeUnsafe()
    this.cut?.()
  }
}

const bySession = new WeakMap<object, HeldStream>()

/** The session sends a request, for which the server may need the stream. */
export const noteUse = (session: object, clock: Clock.Clock): void => {
  const held = bySession.get(session)
  if (!held) return
  held.usedAt = clock.currentTimeMillisUnsafe()
  held.isWanted.openUnsafe()
}

const untilRoom: Effect.Effect<unknown> = Clock.currentTimeMillis.pipe(
  Effect.delay(ROOM_CHECK),
  Effect.repeat({ until: (now) => descriptors.hasRoom(now) })
)

/** Runs `stream`, which `cut` ends early. If the session's last stream was cut so, it first waits to be wanted. */
export const hold = <E>(
  session: object,
  clock: Clock.Clock,
  stream: Effect.Effect<void, E>,
  cut: () => void
): Effect.Effect<void, E> => {
  const held = bySession.get(session) ?? new HeldStream(clock.currentTimeMillisUnsafe())
  bySession.set(session, held)
  const offer = Effect.sync(() => {
    descriptors.noteOpen(clock.currentTimeMillisUnsafe())
    held.isWanted.openUnsafe()
    held.cut = cut
    descriptors.streams.add(held)
  })
  const withdraw = Effect.sync(() => descriptors.streams.delete(held))
  const wanted = held.isWanted.isOpen() ? Effect.void : Effect.race(held.isWanted.await, untilRoom)
  return wanted.pipe(Effect.andThen(offer), Effect.andThen(stream), Effect.ensuring(withdraw))
}
