import { createInterface } from "node:readline"
import { ManagedRuntime } from "effect"
import { Endpoint, SessionPool } from "mcp-sessions"
import { order } from "./order.ts"

const endpoint = Endpoint.http(`http://127.0.0.1:${process.env.PORT ?? 3001}/mcp`)
const runtime = ManagedRuntime.make(SessionPool.layer({ name: "shop", endpoint }))

console.log("What would you like?")
for await (const item of createInterface({ input: process.stdin })) {
  console.log(await runtime.runPromise(order("alice", item)))
}
await runtime.dispose()
