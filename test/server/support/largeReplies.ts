/** Has 32 replies of 8 MB on their way at once, in revision 2026-07-28: first an agent's, then an SDK server's. */
import { type IncomingMessage, request } from "node:http"
import { agentServer, type Connection, createSessionHost } from "mcp-sessions/promise"
import { Wire } from "./wire.ts"

const LENGTH = Number(process.argv[2] ?? 8_000_000)
const agent = agentServer({ name: "agent", run: () => "x".repeat(LENGTH) })

let whole = 0
for (const server of [agent, (connection: Connection) => agent(connection)]) {
  const host = await createSessionHost({ server })
  const { url } = await host.listen({ port: 0 })
  const replies: Array<IncomingMessage> = []
  const send = async (sent: Request): Promise<Response> => {
    const [options, body] = [{ method: "POST", headers: Object.fromEntries(sent.headers) }, await sent.text()]
    replies.push(await new Promise((resolve) => request(url, options, resolve).end(body)))
    return new Response()
  }
  await Promise.all(Array.from({ length: 32 }, () => new Wire(send).in("modern").ask("")))
  const sizes = replies.map((reply) => reply.reduce((size: number, chunk: Buffer) => size + chunk.length, 0))
  whole += (await Promise.all(sizes)).filter((size) => size > LENGTH).length
  await host.shutdown()
}
console.log(`${whole} whole`)
