/**
 * Saturates a host from another process, in both eras and on memory and Redis. Exits with 1 unless the reaper keeps
 * pace, and heap and sockets stay flat.
 *
 * A round is a number of visits and not a time, and no check is of speed, so a slow machine only takes longer.
 */
import { subscribe } from "node:diagnostics_channel"
import { once } from "node:events"
import type { Socket } from "node:net"
import { setTimeout as sleep } from "node:timers/promises"
import { fileURLToPath } from "node:url"
import { getHeapSpaceStatistics } from "node:v8"
import { agentServer, createSessionHost } from "mcp-sessions/promise"
import { startRedis } from "../../support/storeServers.ts"
import { startProgram } from "../client/processes.ts"
import { summarize } from "../client/rounds.ts"
import { type Check, print, report, until } from "./checks.ts"

const CALLERS = 64
const VISITS = 1000
/** The first round is a warm-up. */
const ROUNDS = 1 + Math.max(Math.round(Number(process.argv[2]) / 20), 3)
const MAX_BACKLOG = 8 * CALLERS
const MAX_SOCKETS = 3 * CALLERS
/** Above what warming up still adds in a short run. One leaked stream in 25 visits adds 1,400. */
const MAX_BYTES_PER_VISIT = 500

// Counted by Node, so that nothing rests on the host's own books.
const sockets = new Set<Socket>()
for (const channel of ["net.server.socket", "net.client.socket"]) {
  subscribe(channel, (message) => {
    const { socket } = message as { socket: Socket }
    sockets.add(socket.once("close", () => sockets.delete(socket)))
  })
}

const agent = agentServer({
  name: "echo",
  run: async ({ request, progress, signal }) => {
    if (request === "hang") await Promise.all([signal.aborted || once(signal, "abort"), progress("Waiting")])
    return request
  }
})

const heapAtRest = async (): Promise<number> => {
  for (let passes = 0; passes < 3; passes++) {
    await sleep(20)
    globalThis.gc!()
  }
  const spaces = getHeapSpaceStatistics().filter(({ space_name }) => !space_name.startsWith("code"))
  return spaces.reduce((sum, space) => sum + space.space_used_size, 0)
}

const soak = async (revision: string, store: string | undefined): Promise<ReadonlyArray<Check>> => {
  const name = `${revision} on ${store ? "Redis" : "memory"}`
  const undeleted = new Set<string>()
  const complaints = new Set<string>()
  const most = { backlog: 0, sockets: 0 }
  const host = await createSessionHost({
    // Behind a factory of the user's, a call goes through the SDK's server, which is the longer way.
    server: (connection) => agent(connection),
    conversations: {
      create: ({ id }) => {
        most.backlog = Math.max(most.backlog, undeleted.add(id).size)
        most.sockets = Math.max(most.sockets, sockets.size)
      },
      delete: ({ id }) => undeleted.delete(id)
    },
    principal: ({ request }) => request.headers.get("x-user"),
    maxSessionsPerPrincipal: 4,
    store,
    namespace: "soak",
    logger: ({ level, message }) => void (level !== "Info" && complaints.add(message))
  })
  const { url } = await host.listen({ port: 0 })
  const heaps: Array<number> = []
  let hasSettled = true
  while (heaps.length < ROUNDS && hasSettled) {
    const failures = await visitors.ask<Array<string>>("visit", { url, revision, callers: CALLERS, count: VISITS })
    for (const failure of failures) complaints.add(failure)
    // One socket may stay, to Redis.
    hasSettled = await until(() => undeleted.size === 0 && sockets.size <= (store ? 1 : 0))
    heaps.push(await heapAtRest())
    print(revision, store ? "Redis" : "memory", most.backlog, most.sockets, (heaps.at(-1)! / 1e6).toFixed(2))
  }
  await host.shutdown()
  const growths = heaps.slice(1).map((heap, round) => (heap - heaps[round]!) / VISITS)
  const growth = Math.round(summarize(growths).median)
  const checks: ReadonlyArray<Check> = [
    [complaints.size === 0, `nothing was refused or warned of: ${JSON.stringify([...complaints])}`],
    [hasSettled, "after each round, every conversation was deleted and every client's socket closed"],
    [most.backlog <= MAX_BACKLOG, `undeleted conversations stayed within ${MAX_BACKLOG}: at most ${most.backlog}`],
    [most.sockets <= MAX_SOCKETS, `sockets stayed within ${MAX_SOCKETS}: at most ${most.sockets}`],
    [growth <= MAX_BYTES_PER_VISIT, `the heap stayed flat: ${growth} bytes for each visit, in the median round`]
  ]
  return checks.map(([holds, claim]) => [holds, `${name}: ${claim}`])
}

const visitors = await startProgram(fileURLToPath(new URL("visitors.js", import.meta.url)))
const redis = await startRedis(["--appendonly", "no"])
const checks: Array<Check> = []
print("revision", "store", "undeleted", "sockets", "heap MB")
for (const store of [undefined, redis.url]) {
  for (const revision of ["2025-11-25", "2026-07-28"]) checks.push(...(await soak(revision, store)))
}
await Promise.all([visitors[Symbol.asyncDispose](), redis.dispose()])
report(checks)
