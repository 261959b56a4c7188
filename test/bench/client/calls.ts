/** Client CPU per call: each contender on one session, with JSON and SSE replies, and 1 and 32 callers. */
import { CONTENDERS, type Contender, type Cost, type Program, startClient, startServer } from "./processes.ts"
import { interleave, printTable, ratioOf, type Summary, show, summarize } from "./rounds.ts"

export interface CallsResult {
  readonly reply: "json" | "sse"
  readonly callers: number
  /** Microseconds per call. */
  readonly cpu: Record<Contender, Summary>
}

const NAMES = Object.keys(CONTENDERS) as Array<Contender>
const CASES = [1, 32].flatMap((callers) => (["json", "sse"] as const).map((reply) => ({ reply, callers })))

const report = (title: string, costs: ReadonlyArray<ReadonlyArray<Cost>>): CallsResult["cpu"] => {
  const cpu = (name: Contender): Array<number> => costs[NAMES.indexOf(name)]!.map(({ cpu }) => cpu)
  const better = summarize(cpu("sdk1")).median < summarize(cpu("sdk2")).median ? "sdk1" : "sdk2"
  printTable(title, [
    ["", "CPU µs per call", "calls per second", `times less CPU than ${CONTENDERS[better]}`],
    ...NAMES.map((name, index) => [
      CONTENDERS[name],
      show(summarize(cpu(name))),
      show(summarize(costs[index]!.map(({ wall }) => 1e6 / wall))),
      show(ratioOf(cpu(better), cpu(name)), 1)
    ])
  ])
  return Object.fromEntries(NAMES.map((name) => [name, summarize(cpu(name))])) as CallsResult["cpu"]
}

export const calls = async (quick: boolean): Promise<Array<CallsResult>> => {
  const { warmUp, rounds, millis } = quick
    ? { warmUp: 50, rounds: 1, millis: 50 }
    : { warmUp: 7500, rounds: 9, millis: 600 }
  await using server = await startServer()
  const urls = [server.url("json"), server.url("sse")]
  const clients: Array<Program> = await Promise.all(NAMES.map((name) => startClient(name, urls)))
  try {
    // The same number of calls for each, since that is what the compiler counts.
    await Promise.all(
      clients.map(async (client) => {
        for (const url of urls) await client.ask("open", { url, to: 1 })
        for (const { reply, callers } of CASES)
          await client.ask("run", { url: server.url(reply), callers, calls: warmUp })
      })
    )
    const results: Array<CallsResult> = []
    for (const { reply, callers } of CASES) {
      const tasks = clients.map((client) => () => client.ask<Cost>("run", { url: server.url(reply), callers, millis }))
      const title = `${reply.toUpperCase()} replies, ${callers} ${callers === 1 ? "caller" : "callers"}`
      results.push({ reply, callers, cpu: report(title, await interleave(rounds, tasks)) })
    }
    return results
  } finally {
    await Promise.all(clients.map((client) => client[Symbol.asyncDispose]()))
  }
}
