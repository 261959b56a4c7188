/** Five users call server-everything through the pool and through the official client, while it is killed and restarted. */
import assert from "node:assert/strict"
import { setTimeout as sleep } from "node:timers/promises"
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client"
import { createSessionPool, Endpoint, type SessionPool } from "mcp-sessions/promise"
import { type Everything, startEverything } from "./everything.ts"

const USERS = ["alice", "bob", "carol", "dave", "erin"]
const CALLERS = 10

/** Makes one `echo` call as a user. */
type Echo = (user: string) => Promise<unknown>

interface Tally {
  succeeded: number
  failed: number
  lastError?: string
}

/** Ten callers for each user, each making calls until `until` has settled. Without it, each makes one. */
const load = async (echo: Echo, until?: Promise<unknown>): Promise<Tally> => {
  const tally: Tally = { succeeded: 0, failed: 0 }
  let running = until !== undefined
  const stop = (): void => {
    running = false
  }
  until?.then(stop, stop)
  const caller = async (user: string): Promise<void> => {
    do {
      try {
        await echo(user)
        tally.succeeded++
      } catch (error) {
        tally.failed++
        tally.lastError = (error as Error).message
      }
      await sleep(200)
    } while (running)
  }
  await Promise.all(USERS.flatMap((user) => Array.from({ length: CALLERS }, () => caller(user))))
  return tally
}

const narrate = async (pool: SessionPool): Promise<void> => {
  for await (const { type, reason, principal } of pool.events) {
    if (type !== "closed") console.log(`    pool: ${principal}'s session ${type} (${reason})`)
  }
}

const restart = async (server: Everything): Promise<void> => {
  await sleep(500)
  await server.kill()
  console.log("    the server is killed with SIGKILL")
  await server.start()
  console.log("    the server is back, and knows no session")
  await sleep(500)
}

const connect = async (url: string): Promise<Client> => {
  const client = new Client({ name: "demo", version: "1.0.0" })
  await client.connect(new StreamableHTTPClientTransport(new URL(url)))
  return client
}

export const poolDemo = async (): Promise<void> => {
  console.log("THE POOL, beside the official client, against @modelcontextprotocol/server-everything")
  const server = await startEverything()
  const pool = await createSessionPool({
    endpoint: Endpoint.http(server.url),
    name: "everything",
    logger: ({ message }) => console.log(`    log: ${message}`)
  })
  const clients = new Map<string, Client>()
  try {
    void narrate(pool)
    for (const user of USERS) clients.set(user, await connect(server.url))

    // `idempotent` lets the pool repeat a call that was in flight when the server died.
    const pooled: Echo = (user) =>
      pool.session({ principal: user }).callTool("echo", { message: user }, { idempotent: true })
    // The official client waits out its timeout on a cut reply, so this one is shortened from 60 s.
    const official: Echo = async (user) =>
      clients.get(user)?.callTool({ name: "echo", arguments: { message: user } }, { timeout: 5000 })

    const step = async (title: string, meanwhile?: () => Promise<void>): Promise<void> => {
      console.log(`\n  ${title}`)
      const until = meanwhile?.()
      const [ours, theirs] = await Promise.all([load(pooled, until), load(official, until), until])
      for (const [name, { succeeded, failed, lastError }] of [
        ["mcp-sessions   ", ours],
        ["official client", theirs]
      ] as const) {
        console.log(`  → ${name} ${String(succeeded).padStart(4)} succeeded ${String(failed).padStart(4)} failed`)
        if (lastError) console.log(`      ${lastError.slice(0, 150)}`)
      }
      assert.equal(ours.failed, 0, ours.lastError ?? "")
    }

    await step(`1. ${USERS.length} users make ${CALLERS} calls each, all at once`)
    await step(
      "2. The server is killed and restarted under load. The pool's callers wait and retry, so they make fewer calls",
      () => restart(server)
    )
    await step("3. The same calls as in step 1")

    const { open, totals } = await pool.stats()
    console.log(`\n  The pool opened ${totals.opened} sessions, lost ${totals.lost}, and holds ${open}.`)
  } finally {
    await Promise.all([pool.shutdown(), ...[...clients.values()].map((client) => client.close())])
    await server.kill()
  }
}
