/** A host with replay whose tool writes each of its runs to a journal. */
import { appendFileSync } from "node:fs"
import { setTimeout as sleep } from "node:timers/promises"
import { fromJsonSchema, McpServer } from "@modelcontextprotocol/server"
import { createSessionHost } from "../../../src/adapters/promise/host.ts"

export interface PaymentsOptions {
  readonly journal: string
  readonly store: string | undefined
  readonly namespace: string
}

const inputSchema = fromJsonSchema<{ id: number }>({ type: "object", properties: { id: { type: "number" } } })

export const startPayments = async ({ journal, ...options }: PaymentsOptions) => {
  const server = (): McpServer => {
    const made = new McpServer({ name: "payments", version: "1.0.0" })
    made.registerTool("pay", { inputSchema }, async ({ id }, { mcpReq }) => {
      appendFileSync(journal, `${id}\n`)
      const params = { progressToken: mcpReq._meta?.progressToken ?? "", progress: 1 }
      if (id % 5 === 0) await mcpReq.notify({ method: "notifications/progress", params })
      if (id % 3 === 0) await sleep(id % 20)
      return { content: [{ type: "text", text: `paid ${id}` }] }
    })
    return made
  }
  const reaper = { holdTimeToLive: 4000 }
  const host = await createSessionHost({ ...options, server, reaper, replay: true, logger: () => {} })
  const { url } = await host.listen({ port: 0 })
  return { url, stop: () => host.shutdown() }
}
