/**
 * What taking turns by principal costs. 10,000 callers, each with a session, wait for 32 permits; they have no
 * principal, or 10, or one each. The cost is less than the noise of a whole call, so the queue is also timed alone.
 */
import { pathOf, startProgram, startServer } from "./processes.ts"
import { interleave, printTable, ratioOf, type Summary, show, summarize } from "./rounds.ts"

const FEW = 10

interface Result {
  readonly cpu: Summary
  readonly againstNone: Summary
  readonly againstFew: Summary
  /** All that a call spends in the queue's code, as a percentage of a call without principals. */
  readonly queuePercent: Summary
}

export const fairness = async (quick: boolean): Promise<Record<string, Result>> => {
  const { sessions, rounds, callsEach, turns } = quick
    ? { sessions: 100, rounds: 1, callsEach: 2, turns: 1000 }
    : { sessions: 10_000, rounds: 15, callsEach: 2, turns: 500_000 }
  const crowds = [0, FEW, sessions]
  await using server = await startServer()
  await using client = await startProgram(pathOf("fairness"))
  for (const principals of crowds) await client.ask("open", { url: server.url("json"), principals, sessions })

  const tasks = crowds.map((principals) => async () => ({
    call: await client.ask<number>("call", { principals, callsEach }),
    queue: await client.ask<number>("queue", { principals, waiters: sessions, turns })
  }))
  for (const warmUp of tasks) await warmUp()
  const costs = await interleave(rounds, tasks)
  const cpu = costs.map((ofCrowd) => ofCrowd.map(({ call }) => call))
  const results = crowds.map((principals, at): [string, Result] => [
    principals === 0 ? "no principal" : `${principals} principals`,
    {
      cpu: summarize(cpu[at]!),
      againstNone: ratioOf(cpu[at]!, cpu[0]!),
      againstFew: ratioOf(cpu[at]!, cpu[1]!),
      queuePercent: summarize(costs[at]!.map(({ queue }, round) => (100 * queue) / cpu[0]![round]!))
    }
  ])
  printTable(`Taking turns, with ${sessions} callers that wait`, [
    ["", "CPU µs per call", "against none", `against ${FEW}`, "the queue alone, % of a call"],
    ...results.map(([name, { cpu, againstNone, againstFew, queuePercent }]) => [
      name,
      show(cpu),
      show(againstNone, 2),
      show(againstFew, 2),
      show(queuePercent, 2)
    ])
  ])
  return Object.fromEntries(results)
}
