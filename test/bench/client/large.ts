/** CPU for a 10 MB reply against a 1 MB one. A ratio of 10 is linear; a parser that starts over would give about 100. */
import { type Cost, startClient, startServer } from "./processes.ts"
import { interleave, printTable, ratioOf, type Summary, show, summarize } from "./rounds.ts"

const MB = 1_000_000

export const large = async (quick: boolean): Promise<Record<string, Summary>> => {
  const { rounds, megabytes } = quick ? { rounds: 1, megabytes: 10 } : { rounds: 7, megabytes: 30 }
  await using server = await startServer()
  const urls = { JSON: server.url("json"), SSE: server.url("sse"), stdio: "stdio" }
  await using client = await startClient("effect", Object.values(urls))
  const rows = [["", "CPU ms for 1 MB", "CPU ms for 10 MB", "ratio"]]
  const ratios: Record<string, Summary> = {}
  for (const [name, url] of Object.entries(urls)) {
    // Both sizes move the same bytes in a round, and so pay for their share of garbage collection.
    const tasks = [1, 10].map((size) => async () => {
      const { cpu } = await client.ask<Cost>("run", { url, callers: 1, bytes: size * MB, calls: megabytes / size })
      return cpu / 1000
    })
    await interleave(1, tasks)
    const [one, ten] = (await interleave(rounds, tasks)) as [Array<number>, Array<number>]
    ratios[name] = ratioOf(ten, one)
    rows.push([name, show(summarize(one), 1), show(summarize(ten), 1), show(ratios[name], 1)])
  }
  printTable("Large replies", rows)
  return ratios
}
