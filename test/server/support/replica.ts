/** One host in a process of its own. It prints its URL, and writes what its application does to a shared journal. */
import { appendFileSync } from "node:fs"
import { setTimeout as sleep } from "node:timers/promises"
import { agentServer, createSessionHost } from "../../../src/adapters/promise/host.ts"

const { journal, crash, task, ...options } = JSON.parse(process.argv[2]!)

const note = (event: string, id: string, request?: string): void =>
  appendFileSync(journal, `${JSON.stringify({ event, id, request, pid: process.pid })}\n`)

const crashIf = (point: string, id: string): void => {
  if (crash !== point) return
  note("crash", id)
  process.kill(process.pid, "SIGKILL")
}

const host = await createSessionHost({
  ...options,
  logger: () => {},
  server: agentServer({
    name: "agent",
    task,
    run: async ({ request, conversation: { id } }) => {
      crashIf("after create", id)
      note("begin", id, request)
      await sleep(request === "hang" ? 600_000 : 10)
      note("end", id, request)
      return id
    }
  }),
  conversations: {
    create: ({ id }) => {
      crashIf("before create", id)
      note("create", id)
    },
    delete: ({ id }) => {
      crashIf("in delete", id)
      note("delete", id)
    }
  }
})
console.log((await host.listen({ port: 0 })).url)
process.stdin.on("end", () => process.exit()).resume()
