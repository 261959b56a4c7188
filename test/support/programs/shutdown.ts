// Leaves calls in every state, shuts down, and never calls process.exit.
import { createSessionPool, Endpoint } from "mcp-sessions/promise"

const [url, script] = process.argv.slice(2)
const http = await createSessionPool({
  endpoint: Endpoint.http(url),
  capacity: 2,
  drainTimeout: 50,
  retain: "1 hour",
  maxLifetime: "1 day"
})
const stdio = await createSessionPool({ endpoint: Endpoint.stdio(process.execPath, [script]), drainTimeout: 50 })
await Promise.all([http.session({ principal: "a" }).ping(), http.lease({ principal: "b" }), stdio.session().info()])
const calls = Promise.allSettled([
  http.session({ principal: "a" }).callTool("wait"),
  http.session({ principal: "c" }).ping(),
  stdio.session().callTool("hang")
])
await Promise.all([http.session({ principal: "a" }).ping(), stdio.session().callTool("pids")])
await Promise.all([http.shutdown(), stdio.shutdown()])
console.log((await calls).map((call: any) => call.reason._tag).join())
