/** Pools that differ only in whose sessions they hold, in one process so that they run the same compiled code. */
import { Effect, Scope } from "effect"
import { Endpoint, SessionPool } from "mcp-sessions"
import { tsImport } from "tsx/esm/api"
import { serve } from "./serve.js"

// The package does not export its queue.
const { Permits } = await tsImport("../../../src/core/internal/limits/permits.ts", import.meta.url)

const PERMITS = 32

/** For each number of principals, a handle on each session of its pool. */
const handles = new Map()

const cpuOf = async (work) => {
  const before = process.cpuUsage()
  await work()
  const { user, system } = process.cpuUsage(before)
  return user + system
}

serve({
  /** With no principals there is one queue, in order of arrival. With any, both of their limits are counted too. */
  open: ({ url, principals, sessions }) =>
    Effect.gen(function* () {
      const pool = yield* SessionPool.make({
        endpoint: Endpoint.http(url, { listen: false }),
        capacity: sessions,
        maxConcurrency: PERMITS,
        ...(principals > 0 && { perPrincipal: { sessions, concurrency: PERMITS } })
      })
      const all = Array.from({ length: sessions }, (_, n) =>
        pool.session({ conversation: `chat-${n}`, ...(principals > 0 && { principal: `user-${n % principals}` }) })
      )
      handles.set(principals, all)
      yield* Effect.forEach(all, (session) => session.info, { concurrency: 16, discard: true })
    }).pipe(Scope.provide(Scope.makeUnsafe()), Effect.runPromise),

  /** Every session has a caller, so nearly all of them wait for a permit. Gives microseconds per call. */
  call: async ({ principals, callsEach }) => {
    const all = handles.get(principals)
    const caller = Effect.fnUntraced(function* (session, n) {
      for (let made = 0; made < callsEach; made++) {
        const { content } = yield* session.callTool("echo", { text: `call ${n}` })
        if (content[0].text !== `call ${n}`) throw new Error("A call got the wrong result")
      }
    })
    const callers = Effect.forEach(all, caller, { concurrency: "unbounded", discard: true })
    return (await cpuOf(() => Effect.runPromise(callers))) / (all.length * callsEach)
  },

  /** The queue alone: a caller gives its permit to the next, and waits again. Gives microseconds for each such turn. */
  queue: async ({ principals, waiters, turns }) => {
    const permits = new Permits(1, principals > 0 ? PERMITS : Infinity)
    let holder
    const wait = (principal) => {
      const waiter = permits.enqueue(principal)
      waiter.wake = () => {
        holder = waiter
      }
    }
    permits.tryTake()
    for (let n = 0; n < waiters; n++) wait(principals > 0 ? `user-${n % principals}` : undefined)
    permits.release()
    const takeTurns = () => {
      for (let turn = 0; turn < turns; turn++) {
        const { principal } = holder
        permits.leave(holder)
        if (!permits.tryTake(principal)) wait(principal)
      }
    }
    return (await cpuOf(takeTurns)) / turns
  }
})
