/** Client CPU per call: each contender on one session, with JSON and SSE replies or in 2026-07-28, and 1 and 32 callers. */
import { CONTENDERS, type Contender, type Cost, type Program, startClient, startServer } from "./processes.ts"
import { interleave, printTable, ratioOf, type Summary, show, summarize } from "./rounds.ts"

const REPLIES = { json: "JSON replies", sse: "SSE replies", modern: "Revision 2026-07-28, JSON replies" }
type Reply = keyof typeof REPLIES

export interface CallsResult {
  readonly reply: Reply
  readonly callers: number
  /** Microseconds per call. */
  readonly cpu: Partial<Record<Contender, Summary>>
}

const NAMES = Object.keys(CONTENDERS) as Array<Contender>

const report = (
  title: string,
  names: ReadonlyArray<Contender>,
  costs: ReadonlyArray<ReadonlyArray<Cost>>
): CallsResult["cpu"] => {
  const cpu = (name: Contender): Array<number> => costs[names.indexOf(name)]!.map(({ cpu }) => cpu)
  const better =
    names.includes("sdk1") && summarize(cpu("sdk1")).median < summarize(cpu("sdk2")).median ? "sdk1" : "sdk2"
  printTable(title, [
    ["", "CPU µs per call", "calls per second", `times less CPU than ${CONTENDERS[better]}`, "against a bare POST"],
    ...names.map((name, index) => [
      CONTENDERS[name],
      show(summarize(cpu(name))),
      show(summarize(costs[index]!.map(({ wall }) => 1e6 / wall))),
      show(ratioOf(cpu(better), cpu(name)), 1),
      show(ratioOf(cpu(name), cpu("bare")), 2)
    ])
  ])
  return Object.fromEntries(names.map((name) => [name, summarize(cpu(name))]))
}

const contest = async (
  quick: boolean,
  names: ReadonlyArray<Contender>,
  replies: ReadonlyArray<Reply>
): Promise<Array<CallsResult>> => {
  const { warmUp, rounds, millis } = quick
    ? { warmUp: 200, rounds: 1, millis: 50 }
    : { warmUp: 30_000, rounds: 9, millis: 600 }
  const cases = [1, 32].flatMap((callers) => replies.map((reply) => ({ reply, callers })))
  await using server = await startServer()
  const urls = replies.map(server.url)
  const clients: Array<Program> = await Promise.all(names.map((name) => startClient(name, urls)))
  try {
    // The same number of calls for each, since that is what the compiler counts.
    await Promise.all(
      clients.map(async (client) => {
        for (const url of urls) await client.ask("open", { url, to: 1 })
        for (const { reply, callers } of cases)
          await client.ask("run", { url: server.url(reply), callers, calls: warmUp / cases.length })
      })
    )
    const results: Array<CallsResult> = []
    for (const { reply, callers } of cases) {
      const tasks = clients.map((client) => () => client.ask<Cost>("run", { url: server.url(reply), callers, millis }))
      const title = `${REPLIES[reply]}, ${callers} ${callers === 1 ? "caller" : "callers"}`
      results.push({ reply, callers, cpu: report(title, names, await interleave(rounds, tasks)) })
    }
    return results
  } finally {
    await Promise.all(clients.map((client) => client[Symbol.asyncDispose]()))
  }
}

export const calls = async (quick: boolean): Promise<Array<CallsResult>> => [
  ...(await contest(quick, NAMES, ["json", "sse"])),
  // The official client 1.x does not know this revision.
  ...(await contest(
    quick,
    NAMES.filter((name) => name !== "sdk1"),
    ["modern"]
  ))
]
