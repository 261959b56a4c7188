/** Lets the sockets of a host's own server give way when the process is short of descriptors. */
import type { IncomingMessage, Server, ServerResponse } from "node:http"
import type { Socket } from "node:net"
import { Clock, Effect, type Scope } from "effect"
import { descriptors, type Spare } from "../../../core/internal/descriptors.ts"

/** A client may be writing to a socket that it used this recently, and could not tell whether its request had run. */
const RECENT = 1000

class Accepted implements Spare {
  /** When its last response ended. A socket that has had no request yet is about to get one. */
  usedAt = Infinity
  /** How many of its requests are unanswered. A client may send several without waiting. */
  requests = 0
  /** How many bytes had arrived at `usedAt`. Any more are the start of a next request. */
  private bytesRead = 0
  private readonly socket: Socket

  constructor(socket: Socket) {
    this.socket = socket
  }

  isIdleSince(time: number): boolean {
    return this.requests === 0 && this.usedAt <= time && this.bytesRead === this.socket.bytesRead
  }

  noteAnswered(now: number): void {
    this.requests--
    this.usedAt = now
    this.bytesRead = this.socket.bytesRead
  }

  close(): void {
    this.socket.destroy()
  }
}

/** To be called for each request. It says whether to serve it: a GET stream is refused while descriptors are short. */
type Admit = (request: IncomingMessage, response: ServerResponse, isStream: boolean) => boolean

/** Offers the idle sockets and the GET streams of `server` until the scope closes. */
export const offerSockets = Effect.fnUntraced(function* (server: Server): Effect.fn.Return<Admit, never, Scope.Scope> {
  const clock = yield* Clock.Clock
  const now = (): number => clock.currentTimeMillisUnsafe()
  const accepted = new Map<Socket, Accepted>()
  const idle = (): ReadonlyArray<Spare> => {
    const since = now() - RECENT
    return [...accepted].flatMap(([socket, each]) => (!socket.destroyed && each.isIdleSince(since) ? each : []))
  }

  const offerStream = (socket: Socket, response: ServerResponse): void => {
    const withdraw = (): boolean => descriptors.streams.delete(stream)
    const stream: Spare = { usedAt: now(), close: () => void (withdraw() && socket.destroy()) }
    descriptors.streams.add(stream)
    response.once("close", withdraw)
  }

  yield* descriptors.join({ connecting: () => 0, idle })
  server.on("connection", (socket) => {
    accepted.set(socket, new Accepted(socket))
    socket.once("close", () => accepted.delete(socket))
    descriptors.noteOpen(now())
  })
  return ({ socket }, response, isStream) => {
    const own = accepted.get(socket)
    if (!own) return true
    own.requests++
    response.once("finish", () => own.noteAnswered(now()))
    const hasRoom = descriptors.hasRoom(now())
    // Unlike closing an idle socket, this cannot cross a client's next request.
    if (!hasRoom) response.setHeader("connection", "close")
    if (isStream && hasRoom) offerStream(socket, response)
    return hasRoom || !isStream
  }
})
