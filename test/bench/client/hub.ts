/** What a hub adds to a call, what a cached list sends, and whether its heap follows the number of principals. */
import { pathOf, startProgram, startServer } from "./processes.ts"
import { interleave, printTable, ratioOf, show, summarize } from "./rounds.ts"

const WAYS = { pool: "a pool", operator: "a hub, one of the operator's 20 servers", user: "a hub, one of a user's 5" }

const costs = async (quick: boolean): Promise<void> => {
  const { warmUp, rounds, calls } = quick
    ? { warmUp: 100, rounds: 1, calls: 100 }
    : { warmUp: 20_000, rounds: 151, calls: 500 }
  await using server = await startServer()
  await using client = await startProgram(pathOf("hub"))
  await client.ask("open", server.url("json"))
  const ways = Object.keys(WAYS)
  for (const through of ways) await client.ask("call", { through, calls: warmUp })
  const cpu = await interleave(
    rounds,
    ways.map((through) => () => client.ask<number>("call", { through, calls }))
  )
  printTable("A call, with 32 callers", [
    ["through", "CPU µs", "against the pool"],
    ...Object.values(WAYS).map((way, at) => [way, show(summarize(cpu[at]!)), show(ratioOf(cpu[at]!, cpu[0]!), 2)])
  ])

  await server.ask("list", 1000)
  await client.ask("list", 1)
  const before = await server.ask<number>("requests")
  const listed = await client.ask<{ tools: number; cpu: number }>("list", 100)
  const sent = (await server.ask<number>("requests")) - before
  console.log(
    `\n100 cached lists of ${listed.tools} tools sent ${sent} requests, and took ${listed.cpu.toFixed(0)} µs each.`
  )
}

const heaps = async (quick: boolean): Promise<void> => {
  const { capacity, few, many } = quick
    ? { capacity: 40, few: 50, many: 150 }
    : { capacity: 1000, few: 10_000, many: 100_000 }
  await using server = await startServer()
  await using client = await startProgram(pathOf("hub"))
  const after = async (from: number, to: number) => {
    const cpu = await client.ask<number>("visit", { url: server.url("json"), capacity, from, to })
    await server.holds(capacity)
    return { to, cpu, heap: await client.ask<number>("heap") }
  }
  const samples = [await after(0, few), await after(few, many)]
  printTable(`Principals with 5 servers each, through a hub of ${capacity}`, [
    ["", "heap MB", "ratio", "CPU µs for each"],
    ...samples.map(({ to, cpu, heap }) => [
      `after ${to}`,
      (heap / 1e6).toFixed(1),
      (heap / samples[0]!.heap).toFixed(3),
      cpu.toFixed(0)
    ])
  ])
}

export const hub = async (quick: boolean): Promise<void> => {
  await costs(quick)
  await heaps(quick)
}
