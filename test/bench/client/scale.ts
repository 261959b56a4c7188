/** CPU per call with 10,000 open sessions, each with its GET stream, against with 10. */
import { type Cost, type Program, startClient, startServer } from "./processes.ts"
import { interleave, printTable, ratioOf, type Summary, show, summarize } from "./rounds.ts"

const FEW = 10
/** Fewer than the sessions, so that in both pools a call finds its session idle. */
const CALLERS = 8

export const scale = async (quick: boolean): Promise<Record<string, { cpu: Summary; ratio: Summary }>> => {
  const { many, warmUp, rounds, calls } = quick
    ? { many: 100, warmUp: 100, rounds: 1, calls: 200 }
    : { many: 10_000, warmUp: 50_000, rounds: 15, calls: 10_000 }
  await using server = await startServer()
  const url = server.url("json")
  await using small = await startClient("effect", [url], { capacity: many })
  await using large = await startClient("effect", [url], { capacity: many })
  await Promise.all([small.ask("open", { url, to: FEW }), large.ask("open", { url, to: many })])
  await server.holds(FEW + many)

  const run = (client: Program, users: number, calls: number) => async () =>
    (await client.ask<Cost>("run", { url, callers: CALLERS, users, calls })).cpu
  await Promise.all([run(small, FEW, warmUp)(), run(large, many, warmUp)()])
  const cases = {
    [`${FEW} open`]: run(small, FEW, calls),
    [`${many} open, ${FEW} in use`]: run(large, FEW, calls),
    [`${many} open, each used in turn`]: run(large, many, calls)
  }
  const cpu = await interleave(rounds, Object.values(cases))
  const results = Object.keys(cases).map(
    (name, at) => [name, { cpu: summarize(cpu[at]!), ratio: ratioOf(cpu[at]!, cpu[0]!) }] as const
  )
  printTable(`A call among many sessions, ${CALLERS} callers`, [
    ["", "CPU µs per call", "ratio"],
    ...results.map(([name, { cpu, ratio }]) => [name, show(cpu), show(ratio, 2)])
  ])
  return Object.fromEntries(results)
}
