/**
 * Someone who switches from an official client must lose nothing. Each row of `odd/` is a server that is odd in one
 * way. The pool must work with every row, and each official client must do what the row records of it.
 */
import { setTimeout as sleep } from "node:timers/promises"
import { fileURLToPath } from "node:url"
import { describe, expect, it } from "vitest"
import { handshake } from "./odd/handshake.ts"
import { http } from "./odd/http.ts"
import { httpSse } from "./odd/httpSse.ts"
import { messages } from "./odd/messages.ts"
import { stdio } from "./odd/stdio.ts"
import { streams } from "./odd/streams.ts"
import { type Address, type AnyClient, clients } from "./support/clients.ts"
import { type Row, type Rows, startOddServer } from "./support/oddServer.ts"

type ClientName = keyof typeof clients

const CHILD = fileURLToPath(new URL("programs/oddChild.mjs", import.meta.url))
const WORKS = "works"
/** The time for one request. */
const LIMIT = { toWork: 20_000, toHang: 1000 }

const listAndCall = async (client: AnyClient): Promise<string> =>
  (await client.list()).includes("work") ? client.call() : "the tool was not listed"

const shouldWork = (name: ClientName, { official }: Row): boolean =>
  name === "pool" || official === undefined || official === name

/** Runs one client against a server of its own. Gives `WORKS`, or what went wrong. */
const outcomeOf = async (name: ClientName, transport: Address["transport"], row: Row): Promise<string> => {
  const server = transport === "stdio" ? undefined : await startOddServer(transport, row)
  const address: Address =
    transport === "stdio"
      ? { transport, command: process.execPath, args: [CHILD, row.child!] }
      : { transport, url: server!.url }
  const limit = row.hangs && !shouldWork(name, row) ? LIMIT.toHang : LIMIT.toWork
  const client = await clients[name](address, limit)
  // The official clients put no limit on a notification.
  const hung = sleep(limit * 2, "it hangs", { ref: false })
  const text = await Promise.race([(row.use ?? listAndCall)(client).catch(String), hung])
  await client.close()
  server?.close()
  if (server && server.runs() > 1) return `fails: the tool ran ${server.runs()} times`
  return text === "run 1 ✓" ? WORKS : `fails: ${text}`
}

const compare = async (transport: Address["transport"], row: Row): Promise<void> => {
  const names = Object.keys(clients) as Array<ClientName>
  const outcomes = await Promise.all(names.map(async (name) => [name, await outcomeOf(name, transport, row)]))
  const recorded = names.map((name) => [name, shouldWork(name, row) ? WORKS : expect.stringMatching(/^fails/)])
  expect(Object.fromEntries(outcomes), outcomes.map((pair) => pair.join(" ")).join("; ")).toEqual(
    Object.fromEntries(recorded)
  )
}

const tables: ReadonlyArray<readonly [string, Address["transport"], Rows]> = [
  ["HTTP", "http", http],
  ["the handshake", "http", handshake],
  ["event streams", "http", streams],
  ["messages", "http", messages],
  ["HTTP+SSE", "sse", httpSse],
  ["a child", "stdio", stdio]
]

for (const [title, transport, rows] of tables) {
  describe.concurrent(title, () => {
    for (const [name, row] of Object.entries(rows)) it(name, () => compare(transport, row))
  })
}
