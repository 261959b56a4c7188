import { assert, it } from "@effect/vitest"
import { McpServer } from "@modelcontextprotocol/server"
import { Context, Effect } from "effect"
import { type Connection, SessionHost } from "mcp-sessions/server"
import { Wire } from "../support/wire.ts"

class Folder extends Context.Service<Folder, string>()("test/Folder") {}

it.effect.each(["legacy", "modern"] as const)("withConversation runs an effect with the host's services (%s)", (era) =>
  Effect.gen(function* () {
    const server = (connection: Connection<Folder>): McpServer => {
      const made = new McpServer({ name: "test", version: "1.0.0" })
      made.registerTool("agent", {}, () =>
        connection.withConversation(() => Folder.useSync((text) => ({ content: [{ type: "text" as const, text }] })))
      )
      return made
    }
    const host = yield* Effect.provideService(SessionHost.make({ server, stateless: true }), Folder, "/data")
    assert.strictEqual((yield* Effect.promise(() => new Wire(host.fetch).in(era).ask(""))).text, "/data")
  })
)
