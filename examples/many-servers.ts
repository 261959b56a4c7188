/**
 * Runs the service in `hub/` on real servers, over stdio and HTTP, and kills one on the way. Exits with 1 if a claim is
 * false. Run: npx tsx examples/many-servers.ts
 */
import assert from "node:assert/strict"
import { setTimeout as sleep } from "node:timers/promises"
import { isDeepStrictEqual } from "node:util"
import { everythingPath, startEverything } from "./demo/everything.ts"
import { startService } from "./hub/service.ts"

const remote = await startEverything()
await using _remote = { [Symbol.asyncDispose]: remote.kill }
Object.assign(process.env, { EVERYTHING: everythingPath, REMOTE_URL: remote.url })
await using service = await startService(new URL("hub/mcp.json", import.meta.url))

const ask = async (path: string, args?: object): Promise<unknown> =>
  (await fetch(service.url + path, args && { method: "POST", body: JSON.stringify(args) })).json()

/** A server that is starting joins a later list, so a list is asked for until it is as expected, for up to a minute. */
const claimList = async (what: string, user: string, expected: object): Promise<void> => {
  let list = await ask(`/${user}`)
  for (let tries = 0; tries < 120 && !isDeepStrictEqual(list, expected); tries++)
    list = await sleep(500).then(() => ask(`/${user}`))
  console.log(`${what}: ${JSON.stringify(list)}`)
  assert.deepEqual(list, expected)
}

const claimEcho = async (what: string, user: string, server: string): Promise<void> => {
  const result = await ask(`/${user}/${server}__echo`, { message: user })
  console.log(`${what}: ${JSON.stringify(result)}`)
  assert.deepEqual(result, { content: [{ type: "text", text: `Echo: ${user}` }] })
}

const local = ["local__echo", "local__get-sum"]
const all = { tools: [...local, "remote__echo"], unavailable: [] }

await claimList("Alice has the allowed tools of both servers", "alice", all)
await claimEcho("She calls the one over HTTP", "alice", "remote")

await remote.kill()
await claimList("It is killed, and Bob has the other", "bob", { tools: local, unavailable: ["remote"] })
await claimEcho("He calls that, in a child of his own", "bob", "local")

await remote.start()
await claimList("It is started again, and joins his list", "bob", all)
await claimEcho("Alice's call heals her session", "alice", "remote")
