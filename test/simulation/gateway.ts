/** What a gateway that understands MCP may do to a session's replies: send them elsewhere, keep them, or drop them. */
import { Effect, Latch } from "effect"
import type { GatewayFault } from "./scenario.ts"
import { type Outlet, REPLAY_ID, type Socket } from "./socket.ts"
import type { World } from "./world.ts"

const EVENT_STREAM = { "content-type": "text/event-stream" }
/** How long the gateway waits for the host's reply, whatever the pool does. Longer than the longest tool. */
const UPSTREAM_TIMEOUT = 10_000

/** What becomes of a reply that the host has begun with 200. */
interface Course {
  onEvent?(event: string): void
  onEnd?(): void
}

/** Takes the host's reply in place of the pool's socket. A refusal by the host passes unchanged. */
class Detour implements Outlet {
  readonly name: string
  readonly closed = Latch.makeUnsafe()
  private readonly socket: Socket
  private readonly begin: () => Course
  private course: Course | undefined
  private isJson = false

  constructor({ timeline }: World, socket: Socket, begin: () => Course) {
    this.name = socket.name
    this.socket = socket
    this.begin = begin
    const timeOut = Effect.map(Effect.sleep(UPSTREAM_TIMEOUT), () => this.fail("ECONNRESET"))
    timeline.fork(Effect.raceFirst(this.closed.await, timeOut))
  }

  head(status: number, headers: Record<string, string>): void {
    if (this.closed.isOpen()) return
    this.isJson = !headers["content-type"]?.startsWith("text/event-stream")
    if (status === 200) this.course = this.begin()
    else this.socket.head(status, headers)
  }

  data(chunk: Buffer): void {
    if (this.closed.isOpen()) return
    if (this.course) this.course.onEvent?.(this.isJson ? `data: ${chunk}\n\n` : String(chunk))
    else this.socket.data(chunk)
  }

  end(): void {
    if (!this.closed.openUnsafe()) return
    this.course?.onEnd?.()
    this.socket.end()
  }

  refuse(status: number): void {
    this.head(status, {})
    this.end()
  }

  fail(code: "ECONNREFUSED" | "ECONNRESET"): void {
    if (!this.closed.openUnsafe()) return
    this.course?.onEnd?.()
    this.socket.fail(code)
  }
}

/** A reply that is kept for the GETs that resume it. */
interface Replay {
  readonly origin: Socket
  readonly events: Array<string>
  /** The status with which the next `refusals` resumes are refused. */
  readonly status: number
  refusals: number
  isComplete: boolean
  reader?: Socket
}

export class Gateway {
  private readonly world: World
  private readonly openSockets: () => ReadonlyArray<Socket>
  private readonly replays: Array<Replay> = []
  /** These stay broken after the storm, so only a new session lets their pool recover. */
  private readonly brokenSessions = new Set<string>()

  constructor(world: World, openSockets: () => ReadonlyArray<Socket>) {
    this.world = world
    this.openSockets = openSockets
  }

  /** Where the host's reply to this request goes. A request that the network has spoiled gets no second fault. */
  outletOf(socket: Socket, isSpoiled: boolean): Outlet {
    const { world } = this
    const { method, sessionId } = socket.record
    if (!sessionId || method === "GET" || method === "DELETE") return socket
    if (this.brokenSessions.has(sessionId)) return new Detour(world, socket, () => this.cut(socket))
    if (isSpoiled || method !== "tools/call") return socket
    const fault = world.fault(world.scenario.faults.networkRate, world.scenario.faults.gateway)
    return fault ? new Detour(world, socket, () => this.bend(socket, sessionId, fault)) : socket
  }

  /** Answers a GET that names an event of a kept reply. */
  resume(socket: Socket, lastEventId: string): void {
    const { world } = this
    const [index = 0, seen = 0] = lastEventId.slice(REPLAY_ID.length).split("-").map(Number)
    const replay = this.replays[index]!
    const { who, sessionId } = replay.origin.record
    if (socket.record.who !== who || socket.record.sessionId !== sessionId) {
      world.history.defects.push(`${socket.name} resumed ${replay.origin.name} as somebody else`)
    }
    if (replay.refusals-- > 0) {
      world.seen.add("a resume got a refusal")
      socket.refuse(replay.status, replay.status === 503 ? { "retry-after": "1" } : {})
      // The host still has the session, so this 404 does not excuse the pool from ending it.
      if (replay.status === 404) delete socket.record.status
      return
    }
    world.seen.add("a resume got its reply")
    replay.reader?.end()
    replay.reader = socket
    socket.head(200, EVENT_STREAM)
    for (const event of replay.events.slice(seen)) socket.data(Buffer.from(event))
    if (replay.isComplete) socket.end()
  }

  private bend(socket: Socket, sessionId: string, fault: GatewayFault): Course {
    this.world.note(`${socket.name} meets a fault: ${fault}`, `gateway ${fault}`)
    switch (fault) {
      case "result on GET":
        return this.divert(socket, sessionId)
      case "resume refused":
        return this.keep(socket)
      case "session cuts replies":
        this.brokenSessions.add(sessionId)
        return this.cut(socket)
    }
  }

  /** The reply goes to every GET stream of the session, another pool's too. With none open it is lost. */
  private divert(socket: Socket, sessionId: string): Course {
    if (this.world.dice.chance(0.5)) socket.refuse(202)
    else socket.refuse(200, EVENT_STREAM)
    const isListening = ({ record }: Socket): boolean =>
      record.method === "GET" && record.status === 200 && record.sessionId === sessionId
    return {
      onEvent: (event) => {
        for (const stream of this.openSockets().filter(isListening)) {
          this.world.note(`${stream.name} carries an event of ${socket.name}`)
          if (event.includes('"result":')) this.world.seen.add("a GET stream carried a result")
          stream.data(Buffer.from(event))
        }
      }
    }
  }

  /** The stream breaks after its first event id, and the reply is kept. */
  private keep(socket: Socket): Course {
    const { dice } = this.world
    const status = dice.pick([503, 503, 409, 401, 400, 404])
    const refusals = dice.pick([1, 1, 2, Infinity])
    const replay: Replay = { origin: socket, events: [], status, refusals, isComplete: false }
    const prefix = `id: ${REPLAY_ID}${this.replays.push(replay) - 1}`
    this.cut(socket, `${prefix}-0\ndata: \n\n`)
    return {
      onEvent: (event) => {
        const numbered = `${prefix}-${replay.events.length + 1}\n${event}`
        replay.events.push(numbered)
        replay.reader?.data(Buffer.from(numbered))
      },
      onEnd: () => {
        replay.isComplete = true
        replay.reader?.end()
      }
    }
  }

  /** The stream ends or is reset after `text`, while the tool runs on. */
  private cut(socket: Socket, text = ""): Course {
    socket.head(200, EVENT_STREAM)
    if (text) socket.data(Buffer.from(text))
    if (this.world.dice.chance(0.5)) socket.end()
    else socket.fail("ECONNRESET")
    return {}
  }
}
