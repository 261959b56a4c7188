/**
 * Keeps an HTTP pool and a stdio pool under load, with more users than places and with callers who give up, and kills
 * their servers every few seconds. Exits with 1 unless the pools heal, and heap, sockets and children stay flat.
 */
import type { ChildProcess } from "node:child_process"
import { subscribe } from "node:diagnostics_channel"
import type { Socket } from "node:net"
import { setTimeout as sleep } from "node:timers/promises"
import { createSessionPool, Endpoint, type SessionPool } from "mcp-sessions/promise"
import { pathOf, startServer } from "../client/processes.ts"
import { summarize } from "../client/rounds.ts"
import { type Check, print, report, until } from "./checks.ts"

const SECONDS = Number(process.argv[2])
const CYCLE = SECONDS < 30 ? 1500 : 3000
const CYCLES = Math.max(Math.round((SECONDS * 1000) / CYCLE), 6)
const HTTP = { capacity: 50, callers: 16, callsPerUser: 5 }
const STDIO = { capacity: 3, callers: 2, callsPerUser: 400 }
/** A GET stream for each session. A caller may have a call, a cancellation and an eviction's DELETE under way. */
const MAX_SOCKETS = HTTP.capacity + 3 * HTTP.callers
const MAX_HEAP_GROWTH = 1.05
/** What a kill may do to a call: cut it, or keep it waiting until it is out of retries. */
const EXPECTED = new Set(["OutcomeUnknown", "Unavailable", "SessionTerminated", "AbortError"])

// Counted by Node, so that nothing rests on the pool's own books.
const sockets = new Set<Socket>()
const children = new Set<ChildProcess>()
let mostChildren = 0
subscribe("net.client.socket", (message) => {
  const { socket } = message as { socket: Socket }
  sockets.add(socket.once("close", () => sockets.delete(socket)))
})
subscribe("child_process", (message) => {
  const { process: child } = message as { process: ChildProcess }
  child.once("spawn", () => {
    if (!child.spawnargs.includes(pathOf("stdioServer"))) return
    children.add(child.once("exit", () => children.delete(child)))
    mostChildren = Math.max(mostChildren, children.size)
  })
})

const failures = new Map<string, number>()
let wrongResults = 0

/** Gives a function that loads the pool until told to stop, and then says how many calls succeeded. */
const loader = (pool: SessionPool, { callers, callsPerUser }: typeof HTTP) => {
  let sequence = 0
  const call = async (): Promise<boolean> => {
    const number = sequence++
    const text = `call ${number}`
    // Users come, stay for a while beside as many others as there are callers, and never return.
    const session = pool.session({ principal: `user-${Math.floor(number / callsPerUser) + (number % callers)}` })
    const patience = new AbortController()
    if (number % 100 === 0) setImmediate(() => patience.abort())
    try {
      const { content } = await session.callTool("echo", { text }, { signal: patience.signal })
      if (content[0]?.type !== "text" || content[0].text !== text) wrongResults++
      return true
    } catch (error) {
      const { name } = error as Error
      failures.set(name, (failures.get(name) ?? 0) + 1)
      return false
    }
  }
  return () => {
    const load = { succeeded: 0, stopped: false }
    const caller = async (): Promise<void> => {
      while (!load.stopped) if (await call()) load.succeeded++
    }
    const running = Promise.all(Array.from({ length: callers }, caller))
    return {
      load,
      stop: async (): Promise<void> => {
        load.stopped = true
        await running
      }
    }
  }
}

let server = await startServer()
const logger = (): void => {}
const http = await createSessionPool({ endpoint: Endpoint.http(server.url("sse")), capacity: HTTP.capacity, logger })
const stdio = await createSessionPool({
  endpoint: Endpoint.stdio(process.execPath, [pathOf("stdioServer")]),
  capacity: STDIO.capacity,
  logger
})
const loaders = [loader(http, HTTP), loader(stdio, STDIO)]

/** Kills the servers under load, and takes a sample once the load has paused. */
const cycle = async () => {
  const ends = performance.now() + CYCLE
  const loads = loaders.map((start) => start())
  await sleep(CYCLE / 4)
  for (const child of children) child.kill("SIGKILL")
  await server[Symbol.asyncDispose]()
  server = await startServer(server.port)
  const before = loads.map(({ load }) => load.succeeded)
  const healed = await until(() => loads.every(({ load }, at) => load.succeeded > before[at]! + 100))
  await sleep(Math.max(ends - performance.now(), 0))
  await Promise.all(loads.map(({ stop }) => stop()))
  await until(() => sockets.size <= MAX_SOCKETS)
  await sleep(20)
  globalThis.gc!()
  const calls = loads.map(({ load }) => load.succeeded)
  return { healed, calls, heap: process.memoryUsage().heapUsed, sockets: sockets.size, children: children.size }
}

const samples: Array<Awaited<ReturnType<typeof cycle>>> = []
print("kills", "HTTP calls", "stdio calls", "heap MB", "sockets", "children")
while (samples.length < CYCLES && samples.at(-1)?.healed !== false) {
  const sample = await cycle()
  print(samples.push(sample), ...sample.calls, (sample.heap / 1e6).toFixed(1), sample.sockets, sample.children)
}
await Promise.all([http.shutdown(), stdio.shutdown()])
await until(() => sockets.size + children.size === 0)
await server[Symbol.asyncDispose]()

// The first third is left out: the pool fills and the compiler works.
const third = Math.ceil(samples.length / 3)
const heapOf = (part: typeof samples): number => summarize(part.map(({ heap }) => heap)).median
const growth = heapOf(samples.slice(-third)) / heapOf(samples.slice(third, 2 * third))
const mostSockets = Math.max(...samples.map((sample) => sample.sockets))
const checks: ReadonlyArray<Check> = [
  [samples.every(({ healed }) => healed), "both pools healed after every kill"],
  [wrongResults === 0, `every result was the caller's own: ${wrongResults} wrong`],
  [
    [...failures.keys()].every((name) => EXPECTED.has(name)),
    `only kills and aborts failed calls: ${JSON.stringify(Object.fromEntries(failures))}`
  ],
  [growth <= MAX_HEAP_GROWTH, `the heap stayed flat: the last third at ${growth.toFixed(3)} times the middle one`],
  [mostSockets <= MAX_SOCKETS, `sockets stayed within ${MAX_SOCKETS}: at most ${mostSockets} between loads`],
  [mostChildren <= STDIO.capacity, `children stayed within ${STDIO.capacity}: at most ${mostChildren} at any time`],
  [sockets.size + children.size === 0, `shutdown left nothing: ${sockets.size} sockets, ${children.size} children`]
]
report(checks)
