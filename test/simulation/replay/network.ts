/** Carries requests from the pool to the hosts' `fetch`. It loses, delays and repeats them, and tears their replies. */
import { Cause, Effect, Latch } from "effect"
import { ASK, KEY, UNRUN_STATUS } from "../../../src/protocol/replay.ts"
import type { Wire, WireRequest, WireSink } from "../../../src/transport/internal/http/wire.ts"
import { type Host, type Hosts, USER_HEADER } from "./hosts.ts"
import type { World } from "./world.ts"

export const URL = "http://localhost/mcp"

const DELAYS = [0, 20, 200, 1500, 3000, 6000]

const OPENING = ["initialize", "notifications/initialized", "server/discover"]

const errorOf = (code: string): Error => Object.assign(new Error(code), { code })

/** The pool's end of one request. It is closed once either end has let go. */
class Socket {
  readonly closed = Latch.makeUnsafe()
  sink: WireSink | undefined

  constructor(sink?: WireSink) {
    this.sink = sink
  }

  release(): WireSink | undefined {
    const { sink } = this
    this.sink = undefined
    this.closed.openUnsafe()
    return sink
  }

  readonly reset = (): void => this.release()?.onError(errorOf("ECONNRESET"))

  refuse(status: number, headers: Record<string, string> = {}): void {
    this.sink?.onHead(status, headers)
    this.release()?.onEnd()
  }
}

interface Parcel {
  readonly name: string
  readonly method: string
  readonly headers: Record<string, string>
  readonly body: string | null
  readonly key: string | undefined
  readonly token: string | undefined
  /** Set for a POST that is delivered twice. */
  isCopied: boolean
}

export const makeWire = (world: World, hosts: Hosts): Wire => {
  const { dice, scenario, timeline } = world
  const keys = new Map<string, string>()
  /** The latest of each user. */
  const sessions = new Map<string, string>()
  let requests = 0
  let isRefusing = false

  const fork = (effect: Effect.Effect<unknown>): void =>
    void timeline.fork(effect).addObserver((exit) => {
      if (exit._tag === "Failure") world.defects.push(`the network died: ${Cause.pretty(exit.cause)}`)
    })

  const parcelOf = ({ method, headers, body }: WireRequest): Parcel => {
    const message = body === undefined ? undefined : JSON.parse(body)
    const text = message?.params?._meta?.[KEY]
    if (text && !keys.has(text)) keys.set(text, `key${keys.size + 1}`)
    const key = keys.get(text)
    if (headers["mcp-session-id"]) sessions.set(headers[USER_HEADER]!, headers["mcp-session-id"])
    const token = message?.params?.arguments?.request
    if (token && key) message.params.arguments.request = `${token} ${key}`
    const name = [`request${++requests}`, message?.method ?? method, token, key].filter(Boolean).join(" ")
    return {
      name,
      method: message?.method ?? method,
      headers,
      body: message ? JSON.stringify(message) : null,
      key,
      token,
      isCopied: false
    }
  }

  const send = (host: Host, { method, headers, body }: Parcel, signal: AbortSignal): Effect.Effect<Response> =>
    Effect.promise(() => {
      const request = new Request(URL, { method: body ? "POST" : method, headers, body, signal })
      // A request follows its signal only weakly, so it is kept alive for as long as that is.
      signal.addEventListener("abort", () => request)
      return host.fetch(request)
    })

  const relay = Effect.fnUntraced(function* (parcel: Parcel, response: Response, socket: Socket, fault?: string) {
    const { status } = response
    const { name, key, token, isCopied } = parcel
    world.note(`${name} gets ${status}`, key && `${parcel.method} ${status}`)
    if (key && status === UNRUN_STATUS) world.unrun.add(key)
    else if (isCopied && status !== 200 && socket.sink) world.calls.get(token!)!.sawOneCopy = true
    if (fault === "reply lost") return socket.reset()
    if (fault === "502 after") return socket.refuse(502)
    if (fault === "409 garbled" && key) return socket.refuse(UNRUN_STATUS)
    socket.sink?.onHead(status, Object.fromEntries(response.headers))
    const reader = response.body?.getReader()
    while (reader) {
      const { value } = yield* Effect.promise(() => reader.read())
      if (!value) break
      const text = String(Buffer.from(value))
      const [, eventId] = /^id: (.+)$/m.exec(text) ?? []
      const [, taskId] = /"taskId":"([^"]+)"/.exec(text) ?? []
      if (taskId) world.taskIds.add(taskId)
      if (eventId && dice.chance(0.2))
        fork(spy({ ...parcel, method: "GET", body: null, headers: { ...parcel.headers, "last-event-id": eventId } }))
      const isTorn = fault === "reply torn" && dice.chance(0.6)
      socket.sink?.onData(Buffer.from(isTorn ? value.subarray(0, dice.pick([0, 5, value.length - 2])) : value))
      if (isTorn) return socket.reset()
    }
    socket.release()?.onEnd()
  })

  const serve = Effect.fnUntraced(function* (host: Host, parcel: Parcel, socket: Socket, fault?: string) {
    if (host.isGone) return socket.reset()
    const left = new AbortController()
    world.note(`${parcel.name} reaches ${host.name}`)
    host.onGone.add(socket.reset)
    const answered = Effect.flatMap(send(host, parcel, left.signal), (answer) => relay(parcel, answer, socket, fault))
    yield* Effect.raceFirst(answered, socket.closed.await)
    host.onGone.delete(socket.reset)
    left.abort()
  })

  const anyHost = (): Host => dice.pick(hosts.members)

  /** Runs `deliver` after a delay, whatever the pool does meanwhile. */
  const late = (delay: number, deliver: () => Effect.Effect<void>): void => {
    world.inFlight++
    const arrive = Effect.suspend(() => {
      world.inFlight--
      return deliver()
    })
    fork(Effect.delay(arrive, delay))
  }

  /** Somebody else who has learnt a key, or the id of an event or a task, must get nothing by it. */
  const spy = Effect.fnUntraced(function* (parcel: Parcel) {
    const left = new AbortController()
    const [user, sessionId] = [...sessions].find(([user]) => user !== parcel.headers[USER_HEADER]) ?? ["stranger", ""]
    const stolen = { ...parcel, headers: { ...parcel.headers, [USER_HEADER]: user, "mcp-session-id": sessionId } }
    const read = Effect.flatMap(send(anyHost(), stolen, left.signal), (answer) => Effect.promise(() => answer.text()))
    const text = yield* Effect.timeoutOrElse(read, { duration: 8000, orElse: () => Effect.succeed("") })
    left.abort()
    world.seen.add("a stranger asked")
    if (/"call\d/.test(text)) world.leaks.push(`${parcel.name} gave a stranger ${text}`)
  })

  const carry = Effect.fnUntraced(function* (parcel: Parcel, socket: Socket) {
    // A request that is given up before it was written never leaves.
    if (!socket.sink) return
    const host = anyHost()
    const isSpared = scenario.isCalm ? !parcel.token && parcel.method !== ASK : OPENING.includes(parcel.method)
    // The promise holds only if both copies reach one log, which has lost nothing in between.
    const mayCopy = parcel.key && parcel.token && !scenario.upsets.includes("store loses data")
    const drawn = isSpared ? undefined : world.fault(scenario.networkRate, scenario.network)
    // A ping that is refused as the request was makes the pool give up its session.
    const fault = isRefusing ? "400 twice" : drawn
    isRefusing = !isRefusing && fault === "400 twice"
    if (fault) world.note(`${parcel.name} meets a fault: ${fault}`, `network ${fault}`)
    if (fault === "refused" || host.isGone) return socket.release()?.onError(errorOf("ECONNREFUSED"))
    socket.sink?.onSent()
    if (fault === "503") return socket.refuse(503, { "retry-after": "0" })
    if (fault === "404" || fault === "400 twice") return socket.refuse(Number.parseInt(fault, 10))
    if (fault === "request lost") return socket.reset()
    if (fault === "request late") {
      late(dice.pick(DELAYS), () => serve(host, parcel, new Socket()))
      return socket.reset()
    }
    if (mayCopy && (fault === "copy first" || fault === "copy later")) {
      parcel.isCopied = true
      const [now, later] = fault === "copy first" ? [new Socket(), socket] : [socket, new Socket()]
      late(dice.pick(DELAYS), () => serve(scenario.store === "none" ? host : anyHost(), parcel, later))
      return yield* serve(host, parcel, now)
    }
    yield* serve(host, parcel, socket, fault)
    const isWorthStealing = [ASK, "tasks/get", "tasks/result"].includes(parcel.method)
    if (isWorthStealing && !scenario.isCalm && dice.chance(0.2)) yield* spy(parcel)
  })

  return (request, sink) => {
    const socket = new Socket(sink)
    fork(Effect.andThen(Effect.yieldNow, carry(parcelOf(request), socket)))
    return () => void socket.release()
  }
}
