/** A pool and a hub in one process, so that their calls can take turns; and a hub through which principals pass. */
import { Effect, Scope } from "effect"
import { Endpoint, SessionPool } from "mcp-sessions"
import { SessionHub } from "mcp-sessions/hub"
import { serve } from "./serve.js"

const CALLERS = 32
const ALICE = { principal: "alice" }

const start = (made) => Effect.runPromise(Scope.provide(made, Scope.makeUnsafe()))

/** Runs `each` for the numbers from `from` up to `to`, and gives the microseconds of CPU for one. */
const cpuOf = async (from, to, each) => {
  let next = from
  const caller = Effect.whileLoop({ while: () => next < to, body: () => each(next++), step: () => {} })
  const before = process.cpuUsage()
  await Effect.runPromise(Effect.all(Array(CALLERS).fill(caller), { concurrency: "unbounded" }))
  const { user, system } = process.cpuUsage(before)
  return (user + system) / (to - from)
}

const echo = (session, name, text) =>
  Effect.map(session.callTool(name, { text }), ({ content }) => {
    if (content[0].text !== text) throw new Error("A call got the wrong result.")
  })

const serversOf = (count, entry) => Object.fromEntries(Array.from({ length: count }, (_, n) => [`s${n}`, entry]))

const sessions = {}
let crowded

serve({
  open: async (url) => {
    sessions.pool = [(await start(SessionPool.make({ endpoint: Endpoint.http(url) }))).session(ALICE), "echo"]
    sessions.operator = [
      (await start(SessionHub.make({ servers: serversOf(20, { url }) }))).session(ALICE),
      "s10__echo"
    ]
    sessions.user = [
      (await start(SessionHub.make({ servers: () => serversOf(5, { url }) }))).session(ALICE),
      "s3__echo"
    ]
    sessions.list = [(await start(SessionHub.make({ servers: serversOf(1, { url }) }))).session(ALICE)]
  },
  call: ({ through, calls }) => cpuOf(0, calls, (n) => echo(...sessions[through], `call ${n}`)),
  list: async (lists) => {
    let tools = 0
    const cpu = await cpuOf(0, lists, () => Effect.map(sessions.list[0].listTools(), ({ length }) => (tools = length)))
    return { tools, cpu }
  },
  /** Each principal's entries have its own token, so no two share a pool. Each calls one, and every tenth lists all. */
  visit: async ({ url, capacity, from, to }) => {
    const servers = ({ principal }) => serversOf(5, { url, headers: { authorization: `Bearer ${principal}` } })
    crowded ??= await start(SessionHub.make({ servers, capacity, listTimeout: "1 minute" }))
    return cpuOf(from, to, (n) => {
      const session = crowded.session({ principal: `user-${n}` })
      return Effect.andThen(
        n % 10 === 0 ? session.listTools() : Effect.void,
        echo(session, `s${n % 5}__echo`, `call ${n}`)
      )
    })
  },
  heap: async () => {
    for (let passes = 0; passes < 3; passes++) {
      await new Promise((resolve) => setTimeout(resolve, 100))
      globalThis.gc()
    }
    return process.memoryUsage().heapUsed
  }
})
