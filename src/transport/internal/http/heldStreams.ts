/** A session's stream for notifications gives up its socket when descriptors are short, until the session is used. */
import { Clock, Effect, Latch } from "effect"
import { descriptors, type Spare } from "../../../core/internal/descriptors.ts"

/** How often a stream that has given way looks for room. */
const ROOM_CHECK = 5000

interface Cuttable {
  onError(error: Error): void
}

class HeldStream implements Spare {
  usedAt: number
  /** Present while the stream has given way. It opens when the stream is wanted again. */
  wanted: Latch.Latch | undefined
  exchange: Cuttable | undefined

  constructor(now: number) {
    this.usedAt = now
  }

  close(): void {
    this.wanted ??= Latch.makeUnsafe()
    this.exchange?.onError(new Error("it gave way to other sockets"))
  }
}

const bySession = new WeakMap<object, HeldStream>()

/** The session sends a request, for which the server may need the stream. */
export const noteUse = (session: object, clock: Clock.Clock): void => {
  const held = bySession.get(session)
  if (!held) return
  held.usedAt = clock.currentTimeMillisUnsafe()
  const { wanted } = held
  held.wanted = undefined
  wanted?.openUnsafe()
}

const untilRoom: Effect.Effect<unknown> = Clock.currentTimeMillis.pipe(
  Effect.delay(ROOM_CHECK),
  Effect.repeat({ until: (now) => descriptors.hasRoom(now) })
)

/** If the session's last stream gave way, waits until the session is used or there is room. */
export const untilWanted = (session: object): Effect.Effect<unknown> =>
  Effect.suspend(() => {
    const wanted = bySession.get(session)?.wanted
    return wanted ? Effect.race(wanted.await, untilRoom) : Effect.void
  })

/** Lets `descriptors` close the socket of `exchange` when they run short, until `withdraw`. */
export const hold = (session: object, clock: Clock.Clock, exchange: Cuttable): void => {
  const held = bySession.get(session) ?? new HeldStream(clock.currentTimeMillisUnsafe())
  bySession.set(session, held)
  descriptors.noteOpen(clock.currentTimeMillisUnsafe())
  held.wanted = undefined
  held.exchange = exchange
  descriptors.streams.add(held)
}

export const withdraw = (session: object): void => {
  const held = bySession.get(session)
  if (held) descriptors.streams.delete(held)
}
