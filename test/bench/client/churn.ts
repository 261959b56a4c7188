/** Heap after 100,000 identities have each made a call through a pool of 1,000, against after 10,000. */
import { type Cost, startClient, startServer } from "./processes.ts"
import { printTable } from "./rounds.ts"

export const churn = async (quick: boolean): Promise<{ early: number; late: number }> => {
  const { capacity, few, many } = quick
    ? { capacity: 40, few: 100, many: 300 }
    : { capacity: 1000, few: 10_000, many: 100_000 }
  await using server = await startServer()
  const url = server.url("json")
  await using client = await startClient("effect", [url], { capacity })
  const after = async (calls: number): Promise<Cost & { heap: number }> => {
    const cost = await client.ask<Cost>("run", { url, callers: 32, users: many, calls })
    await server.holds(capacity)
    return { ...cost, heap: await client.ask<number>("heap") }
  }
  const early = await after(few)
  const late = await after(many - few)
  const row = (identities: number, { heap, cpu }: typeof early): Array<string> => [
    `after ${identities}`,
    (heap / 1e6).toFixed(1),
    (heap / early.heap).toFixed(3),
    cpu.toFixed(0)
  ]
  printTable(`Identities through a pool of ${capacity}`, [
    ["", "heap MB", "ratio", "CPU µs to open, call and end"],
    row(few, early),
    row(many, late)
  ])
  return { early: early.heap, late: late.heap }
}
