/** A host whose agent answers with as many bytes as it is asked for, and a pool that calls such hosts. */
import { setTimeout as sleep } from "node:timers/promises"
import { Effect, Scope } from "effect"
import { SessionStore } from "mcp-sessions"
import { createSessionPool, Endpoint } from "mcp-sessions/promise"
import { AgentServer, SessionHost } from "mcp-sessions/server"
import { serve } from "./serve.js"

const server = AgentServer.make({ name: "echo", run: ({ request }) => "x".repeat(Number(request)) })
const pools = new Map()
let trips = 0

/** The memory store, as if it were durable. */
const countingStore = Effect.map(SessionStore.makeMemory(), (store) => {
  const counted = (member) => (input) => Effect.tap(member(input), () => Effect.sync(() => trips++))
  const members = Object.entries(store).map(([name, member]) => [
    name,
    member instanceof Function ? counted(member) : member
  ])
  return { ...Object.fromEntries(members), durable: true }
})

serve({
  listen: ({ replay, isDurable }) => {
    const made = SessionHost.make({ server, replay, namespace: "bench" })
    const host = isDurable ? Effect.provideServiceEffect(made, SessionStore, countingStore) : made
    const listening = Effect.flatMap(host, ({ listen }) => listen({ port: 0 }))
    return Effect.runPromise(Scope.provide(listening, Scope.makeUnsafe())).then(({ url }) => url)
  },

  call: async ({ url, protocol, callers, calls, bytes, idempotent }) => {
    const name = `${protocol} ${url}`
    if (!pools.has(name)) pools.set(name, await createSessionPool({ endpoint: Endpoint.http(url, { protocol }) }))
    let left = calls
    const caller = async (_, index) => {
      const session = pools.get(name).session({ principal: `user-${index}` })
      while (left-- > 0) {
        const { content } = await session.callTool("echo", { request: String(bytes) }, { idempotent })
        if (content[0].text.length !== bytes) throw new Error("A call got the wrong result")
      }
    }
    await Promise.all(Array.from({ length: callers }, caller))
  },

  /** CPU in microseconds, and trips to the store, so far. */
  used: () => {
    const { user, system } = process.cpuUsage()
    return { cpu: user + system, trips }
  },

  heap: async () => {
    for (let pass = 0; pass < 3; pass++) {
      await sleep(50)
      globalThis.gc()
    }
    const { heapUsed, external } = process.memoryUsage()
    return heapUsed + external
  }
})
