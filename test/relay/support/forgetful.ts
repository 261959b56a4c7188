/** Never closes a client. Prints how many outlive a collection, shuts the pool down, and must then exit by itself. */
import { setTimeout } from "node:timers/promises"
import { createSessionPool, Endpoint } from "mcp-sessions/promise"
import { connect, kinds } from "./clients.ts"

const pool = await createSessionPool({ endpoint: Endpoint.http(process.argv[2]) })
const session = pool.session()

const use = async (kind: (typeof kinds)[number]) => {
  const { client, text } = await connect(kind, session, { elicitation: () => ({ action: "decline" }) })
  await text("greet", "Who?")
  return client
}

const forgotten: Array<WeakRef<object>> = []
for (const kind of [...kinds, ...kinds, ...kinds]) forgotten.push(new WeakRef(await use(kind)))
const left = () => forgotten.filter((client) => client.deref()).length
for (let tries = 0; tries < 200 && left() > 0; tries++) {
  await setTimeout(100)
  await session.ping()
  globalThis.gc!()
}
console.log(`${left()} of ${forgotten.length} left`)

Object.assign(globalThis, { kept: await Promise.all(kinds.map(use)) })
await pool.shutdown()
