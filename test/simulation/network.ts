/** Carries requests from pools through a gateway to the hosts' `fetch`, and spoils some of them on the way. */
import { Cause, Effect } from "effect"
import type { SessionHost } from "mcp-sessions/server"
import type { Wire, WireRequest } from "../../src/transport/internal/http/wire.ts"
import type { Accounts } from "./accounts.ts"
import type { Member } from "./fleet.ts"
import { Gateway } from "./gateway.ts"
import { isGone, type Process } from "./history.ts"
import type { Hosts } from "./hosts.ts"
import type { NetworkFault } from "./scenario.ts"
import { type Outlet, Socket } from "./socket.ts"
import type { World } from "./world.ts"

export const URL = "http://localhost/mcp"

type Host = Member<SessionHost.Service>

/** Few values, so that events often fall in the same millisecond. */
const LATENCIES = [0, 0, 10, 10, 50]
const DELAYS = [300, 1200, 5000]

export class Network {
  /** Requests that are on their way to a host, though their pool may have given up. */
  inFlight = 0
  private readonly world: World
  private readonly hosts: Hosts
  private readonly accounts: Accounts
  private readonly sockets = new Set<Socket>()
  private readonly gateway: Gateway
  /** How many of each pool's next requests are written to a socket that the other end has given up. */
  private readonly staleSockets = new Map<Process, number>()
  private downUntil = 0

  constructor(world: World, hosts: Hosts, accounts: Accounts) {
    this.world = world
    this.hosts = hosts
    this.accounts = accounts
    this.gateway = new Gateway(world, () => this.open)
  }

  get open(): ReadonlyArray<Socket> {
    for (const socket of this.sockets) if (!socket.isOpen) this.sockets.delete(socket)
    return [...this.sockets]
  }

  /** Cuts every socket, and refuses new ones for a while. */
  breakFor(millis: number): void {
    this.downUntil = this.world.timeline.now + millis
    for (const socket of this.open) socket.fail("ECONNRESET")
  }

  wireOf({ process, onGone }: Omit<Member<unknown>, "service">): Wire {
    const { timeline, history } = this.world
    onGone.add(() => {
      // One that exits must have closed its own.
      if (process.state !== "crashed") return
      for (const socket of this.open) if (socket.record.pool === process) socket.fail("ECONNRESET")
    })
    return (request, sink) => {
      const socket = new Socket(this.world, process, request, sink)
      this.sockets.add(socket)
      timeline.fork(this.carry(socket, request)).addObserver((exit) => {
        if (exit._tag === "Failure") history.defects.push(`${socket.name} died: ${Cause.pretty(exit.cause)}`)
      })
      return () => socket.abandon()
    }
  }

  private pause(choices: ReadonlyArray<number>): Effect.Effect<void> {
    const millis = this.world.dice.pick(choices)
    return millis === 0 ? Effect.yieldNow : Effect.sleep(millis)
  }

  /** By cookie where there is affinity. A host that is shutting down is still in rotation. */
  private route({ headers }: WireRequest): Host | undefined {
    const hosts = this.hosts.members.filter(({ process }) => !isGone(process))
    const sticky = hosts.find(({ process }) => headers.cookie === `replica=${process.name}`)
    return sticky ?? this.world.dice.pick(hosts)
  }

  /** Sockets go stale together, as when a NAT restarts. */
  private faultOf({ name, record: { pool } }: Socket): NetworkFault | undefined {
    const { world } = this
    const { networkRate, network } = world.scenario.faults
    const stale = world.isStormy ? (this.staleSockets.get(pool) ?? 0) : 0
    const fault = stale > 0 ? "stale sockets" : world.fault(networkRate, network)
    if (fault === "stale sockets") this.staleSockets.set(pool, (stale || world.dice.between(1, 4)) - 1)
    if (fault) world.note(`${name} meets a fault: ${fault}`, `network ${fault}`)
    return fault
  }

  private carry(socket: Socket, request: WireRequest): Effect.Effect<void> {
    return Effect.gen({ self: this }, function* () {
      const { world } = this
      const { dice, timeline } = world
      yield* this.pause([0, 0, 0, 10])
      if (!socket.isOpen) return
      const host = this.route(request)
      if (!host || isGone(socket.record.pool) || timeline.now < this.downUntil) return socket.fail("ECONNREFUSED")
      const fault = this.faultOf(socket)
      if (fault === "refused") return socket.fail("ECONNREFUSED")
      if (fault === "connect hangs") return yield* this.timeOut(socket)

      // From here on the request may arrive, whatever its pool does.
      socket.sent()
      this.inFlight++
      yield* this.pause(fault === "request late" ? DELAYS : LATENCIES)
      this.inFlight--
      if (fault === "request cut" || isGone(host.process)) return socket.fail("ECONNRESET")
      // The pool cannot tell a socket that swallowed its request from one that closed just after delivering it.
      if (fault === "stale sockets" && dice.chance(0.6)) {
        return dice.chance(0.3) ? yield* this.timeOut(socket) : socket.fail("ECONNRESET")
      }
      if (fault === "429") return socket.refuse(429, dice.pick([{}, { "retry-after": "1" }, { "retry-after": "30" }]))
      if (fault === "503") return socket.refuse(503, { "retry-after": "1" })
      if (fault === "502 before") return socket.refuse(502)
      if (!this.accounts.accepts(request.headers.authorization)) {
        world.seen.add("network 401")
        return socket.refuse(401, { "www-authenticate": "Bearer" })
      }
      if (socket.record.method === "resume") return this.gateway.resume(socket, request.headers["last-event-id"]!)
      if (fault === "stale sockets") {
        world.seen.add("a stale socket delivered")
        socket.fail("ECONNRESET")
      }
      yield* this.serve(this.gateway.outletOf(socket, fault !== undefined), request, host, fault)
    })
  }

  /** The operating system gives up on a dead peer in the end, long after the pool should have. */
  private timeOut(socket: Outlet): Effect.Effect<void> {
    return Effect.raceFirst(
      Effect.map(Effect.sleep("2 minutes"), () => socket.fail("ECONNRESET")),
      socket.closed.await
    )
  }

  private serve(socket: Outlet, { method, headers, body }: WireRequest, host: Host, fault: NetworkFault | undefined) {
    return Effect.gen({ self: this }, function* () {
      const { world } = this
      const left = new AbortController()
      const request = new Request(URL, { method, headers, body: body ?? null, signal: left.signal })
      const cut = (): void => socket.fail("ECONNRESET")
      const noticeDelay = world.dice.pick([0, 0, 10, 300])
      host.onGone.add(cut)
      world.note(`${socket.name} reaches ${host.process.name}`)
      const response = host.service.fetch(request)
      const relaying = yield* Effect.forkChild(this.relay(socket, response, host, fault))
      yield* socket.closed.await
      host.onGone.delete(cut)
      if (relaying.pollUnsafe()?._tag === "Failure") return yield* relaying.pollUnsafe()!
      yield* this.pause([noticeDelay])
      // `request` follows the signal only weakly, so it is kept alive until here.
      left.abort(request)
    })
  }

  private relay(socket: Outlet, answer: Promise<Response>, host: Host, fault: NetworkFault | undefined) {
    return Effect.gen({ self: this }, function* () {
      const { dice, scenario } = this.world
      const response = yield* Effect.promise(() => answer)
      yield* this.pause(fault === "reply late" ? DELAYS : LATENCIES)
      if (fault === "502 after") return socket.refuse(dice.pick([502, 503, 504]))
      const breaks = fault === "reply cut" || fault === "reply stalls"
      const broken = Effect.suspend(() =>
        fault === "reply cut" ? Effect.sync(() => socket.fail("ECONNRESET")) : this.timeOut(socket)
      )
      if (breaks && dice.chance(0.4)) return yield* broken
      const cookie = scenario.affinity ? { "set-cookie": `replica=${host.process.name}` } : {}
      socket.head(response.status, { ...Object.fromEntries(response.headers), ...cookie })
      const reader = response.body?.getReader()
      while (reader) {
        const { value } = yield* Effect.promise(() => reader.read())
        if (!value) break
        const chunk = Buffer.from(value)
        const torn = breaks && dice.chance(0.6)
        socket.data(torn ? chunk.subarray(0, 8) : chunk)
        if (torn) break
      }
      if (breaks) yield* broken
      else socket.end()
    })
  }
}
