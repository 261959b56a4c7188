/** A user's program, run where the package is installed without its optional peers. */
import assert from "node:assert/strict"
import { execFile } from "node:child_process"
import { promisify } from "node:util"
import { Effect } from "effect"
import { SessionPool } from "mcp-sessions"
import { toolkit } from "mcp-sessions/ai"
import { McpConfig } from "mcp-sessions/hub"
import { agentServer, createSessionHost, createSessionPool, Endpoint } from "mcp-sessions/promise"
import { SessionHost } from "mcp-sessions/server"
import { layerRedis } from "mcp-sessions/store/redis"
import { layerSqlite } from "mcp-sessions/store/sql"
import { FakeServer } from "mcp-sessions/testing"

const server = agentServer({ name: "shout", run: ({ request }) => request.toUpperCase() })
const host = await createSessionHost({ server })
const { url } = await host.listen({ port: 0 })
const endpoint = Endpoint.http(url)
const pool = await createSessionPool({ endpoint })
const { content } = await pool.session({ principal: "alice" }).callTool("shout", { request: "hi" })
assert.deepEqual(content, [{ type: "text", text: "HI" }])
await pool.shutdown()

const BIN = "node_modules/.bin/mcp-sessions"
const command = (...args: Array<string>) => promisify(execFile)(BIN, args)
assert.match((await command("check", "--", BIN, "proxy", url, "--admin", "0")).stdout, /is up: shout.*\n {2}shout/)
await assert.rejects(
  command("proxy", url, "--store", "redis://127.0.0.1:1"),
  /mcp-sessions: .* npm install --prefix \S+ redis/
)
await host.shutdown()

const { servers } = await Effect.runPromise(McpConfig.parse('{ "a": { "command": "a" } /* with a comment */ }'))
assert.deepEqual(servers, { a: { command: "a" } })

const tools = Effect.gen(function* () {
  const fake = yield* FakeServer.make({ tools: { hello: () => "hello" } })
  const pool = yield* SessionPool.make({ endpoint: fake.endpoint })
  return Object.keys((yield* toolkit(pool.session())).tools)
})
assert.deepEqual(await Effect.runPromise(Effect.scoped(tools)), ["hello"])

for (const layer of [SessionHost.layer, layerRedis, layerSqlite]) assert.equal(typeof layer, "function")
await assert.rejects(createSessionPool({ endpoint, store: "sqlite:./sessions.db" }), /npm install @effect\/sql-libsql/)
console.log("The installed package works.")
