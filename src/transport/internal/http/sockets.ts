/**
 * A wire over sockets of our own. undici's `Pool` walks every connection to find a free one, and cannot stop a connect.
 * Here free ones are a stack, so thousands of held streams cost a call nothing.
 *
 * A request that is written to a dead socket may have run for all we know, and is never sent again from here. So a
 * socket that may be dead is not used.
 */
import type { Socket } from "node:net"
import { type Clock, Effect, type Scope } from "effect"
import { descriptors, type Spare } from "../../../core/internal/descriptors.ts"
import { abandoned, Dispatch, type Release } from "./dispatch.ts"
import { buildConnector, Client } from "./undici.ts"
import type { ResponseHeaders, Wire } from "./wire.ts"

/** How long a socket may idle if the server sends no `Keep-Alive` hint. Gunicorn, for one, closes it after 2 seconds. */
const DEFAULT_KEEP_ALIVE = 1000
/** Middleboxes drop quiet sockets without a word, so none is reused after this long, whatever the server offers. */
const MAX_KEEP_ALIVE = 30_000
/** How much sooner than the server's hint a socket is given up. */
const HINT_MARGIN = 2000

const keepAliveOf = (hint: ResponseHeaders[string]): number => {
  const seconds = hint && /timeout=(\d+)/.exec(String(hint))?.[1]
  return seconds ? Math.min(Number(seconds) * 1000 - HINT_MARGIN, MAX_KEEP_ALIVE) : DEFAULT_KEEP_ALIVE
}

interface FreeSocket {
  readonly client: Client
  /** How many requests had been started when it fell idle. */
  readonly freedAfter: number
  /** Epoch milliseconds, which also pass while the machine sleeps. undici's own timer is late in a frozen process. */
  readonly usedAt: number
  readonly keepAlive: number
}

/** The sockets close with the scope. */
export const overSockets = (origin: string, clock: Clock.Clock): Effect.Effect<Wire, never, Scope.Scope> =>
  Effect.gen(function* () {
    const connector = buildConnector({})
    const all = new Set<Client>()
    const connecting = new Map<Client, Socket>()
    /** The one that has been idle longest is first. */
    const free: Array<FreeSocket> = []
    let started = 0

    const discard = (client: Client): void => {
      if (!all.delete(client)) return
      client.destroy(abandoned, () => {})
      connecting.get(client)?.destroy(abandoned)
    }

    const discardIfFree = (client: Client): void => {
      const index = free.findIndex((each) => each.client === client)
      if (index < 0) return
      free.splice(index, 1)
      discard(client)
    }

    const create = (): Client => {
      descriptors.noteOpen(clock.currentTimeMillisUnsafe())
      const client: Client = new Client(origin, {
        keepAliveTimeout: DEFAULT_KEEP_ALIVE,
        keepAliveMaxTimeout: MAX_KEEP_ALIVE,
        keepAliveTimeoutThreshold: HINT_MARGIN,
        connect: (options, done) => {
          const socket: unknown = connector(options, (...outcome) => {
            connecting.delete(client)
            done(...outcome)
          })
          connecting.set(client, socket as Socket)
        }
      })
      client.on("disconnect", () => discardIfFree(client))
      all.add(client)
      return client
    }

    const take = (): Client => {
      for (let socket = free.pop(); socket; socket = free.pop()) {
        if (clock.currentTimeMillisUnsafe() - socket.usedAt <= socket.keepAlive) return socket.client
        discard(socket.client)
      }
      return create()
    }

    /**
     * After a request got no answer. The cause, such as a NAT that restarted, has probably killed all sockets that were
     * idle then.
     */
    const discardIdleBefore = (requestNumber: number): void => {
      const proven = free.findIndex(({ freedAfter }) => freedAfter >= requestNumber)
      for (const { client } of free.splice(0, proven < 0 ? free.length : proven)) discard(client)
    }

    const asSpare = ({ client, usedAt }: FreeSocket): Spare => ({ usedAt, close: () => discardIfFree(client) })

    yield* descriptors.join({ connecting: () => connecting.size, idle: () => free.map(asSpare) })
    yield* Effect.addFinalizer(() => Effect.sync(() => all.forEach(discard)))
    return (request, sink) => {
      const client = take()
      const requestNumber = ++started
      const release: Release = (ending, hint) => {
        if (ending === "complete") {
          free.push({
            client,
            freedAfter: started,
            usedAt: clock.currentTimeMillisUnsafe(),
            keepAlive: keepAliveOf(hint)
          })
          return
        }
        discard(client)
        if (ending === "unanswered") discardIdleBefore(requestNumber)
      }
      return new Dispatch(sink, release).start(client, origin, request)
    }
  })
