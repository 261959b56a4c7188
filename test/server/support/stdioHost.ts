/** An agent on stdio, which says on stderr what it deletes. */
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio"
import { agentServer, createSessionHost } from "../../../src/adapters/promise/host.ts"

const host = await createSessionHost({
  server: agentServer({ name: "agent", run: ({ conversation }) => conversation.id }),
  conversations: { delete: ({ id }) => process.stderr.write(`deleted ${id}\n`) }
})
await host.connect(new StdioServerTransport())
