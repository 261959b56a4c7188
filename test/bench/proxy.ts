/** The built command's proxy, beside supergateway and mcp-remote. Each has a process of its own, whose CPU is counted. */
import { setTimeout as sleep } from "node:timers/promises"
import { pathOf, startServer } from "./client/processes.ts"
import { interleave, printTable, ratioOf, show, summarize } from "./client/rounds.ts"
import * as Contenders from "./proxy/contenders.ts"
import {
  echo,
  open,
  overHttp,
  overStdio,
  type Running,
  repeat,
  type Send,
  socketsTo,
  startProxy
} from "./proxy/contenders.ts"

const quick = process.argv.includes("--quick")
const wanted = process.argv.slice(2).filter((argument) => argument !== "--quick")
const CALLERS = 32
const [WARM_UP, ROUNDS, CALLS] = quick ? [100, 1, 100] : [15_000, 15, 1500]
const MB = 1_000_000

Contenders.installPeers()
await using server = await startServer()
const url = server.url("sse")
const child = [process.execPath, pathOf("stdioServer")]

type Lineup = Record<string, () => Running>

const stdioToHttp: Lineup = {
  "mcp-sessions": () => startProxy(Contenders.OURS, ["proxy", url]),
  supergateway: () => startProxy(Contenders.SUPERGATEWAY, ["--streamableHttp", url, "--logLevel", "none"]),
  "mcp-remote": () => startProxy(Contenders.MCP_REMOTE, [url, "--transport", "http-only", "--silent"])
}

const httpToStdio: Lineup = {
  "mcp-sessions": () => startProxy(Contenders.OURS, ["proxy", "--listen", "0", "--", ...child]),
  supergateway: () =>
    startProxy(Contenders.SUPERGATEWAY, [
      ...["--stdio", child.map((word) => JSON.stringify(word)).join(" ")],
      ...["--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none"]
    ])
}

const connect = async (lineup: Lineup, proxy: Running): Promise<Send> =>
  lineup === stdioToHttp ? overStdio(proxy) : overHttp(socketsTo(await proxy.port()))

const cpuOf = async (proxy: Running, work: () => Promise<void>): Promise<number> => {
  const before = await proxy.usage()
  await work()
  return (await proxy.usage()).cpu - before.cpu
}

/** Ours comes first. Its share is of the peer with the lowest median. */
const compare = (title: string, lineup: Lineup, results: Array<Array<number>>): void => {
  const [ours, ...peers] = results as [Array<number>, ...Array<Array<number>>]
  const [best] = peers.toSorted((a, b) => summarize(a).median - summarize(b).median)
  printTable(title, [
    ...Object.keys(lineup).map((name, at) => [name, show(summarize(results[at]!))]),
    ["ours, as a share of the better peer's", show(ratioOf(ours, best!), 2)]
  ])
}

const calls = async (title: string, lineup: Lineup): Promise<void> => {
  const proxies: Array<Running> = []
  const tasks = []
  for (const start of Object.values(lineup)) {
    const proxy = start()
    proxies.push(proxy)
    const send = await open(await connect(lineup, proxy))
    await repeat(WARM_UP, CALLERS, () => echo(send))
    tasks.push(async () => (await cpuOf(proxy, () => repeat(CALLS, CALLERS, () => echo(send)))) / CALLS)
  }
  compare(`CPU per call, ${title}, with ${CALLERS} callers (µs)`, lineup, await interleave(ROUNDS, tasks))
  for (const proxy of proxies) await proxy[Symbol.asyncDispose]()
}

const starts = async (title: string, lineup: Lineup): Promise<void> => {
  const tasks = Object.values(lineup).map((start) => async () => {
    await using proxy = start()
    await Contenders.initialize(await connect(lineup, proxy))
    return (await proxy.usage()).cpu / 1000
  })
  compare(`CPU from the start to the first answer, ${title} (ms)`, lineup, await interleave(quick ? 1 : 9, tasks))
}

const large = async (title: string, lineup: Lineup): Promise<void> => {
  await using proxy = lineup["mcp-sessions"]!()
  const send = await open(await connect(lineup, proxy))
  const taskOf = (megabytes: number) => async () => {
    const [text, times] = ["x".repeat(megabytes * MB), quick ? 1 : 30 / megabytes]
    return (await cpuOf(proxy, () => repeat(times, 1, () => echo(send, text)))) / times
  }
  const [small, big] = await interleave(quick ? 1 : 7, [taskOf(1), taskOf(10)])
  printTable(`CPU for 10 MB there and back, against 1 MB`, [[title, show(ratioOf(big!, small!), 1)]])
}

const idle = async (flags: ReadonlyArray<string>): Promise<void> => {
  const clients = quick ? 100 : 10_000
  await using proxy = startProxy(Contenders.OURS, ["proxy", url, "--listen", "0", ...flags])
  const sockets = socketsTo(await proxy.port())
  const visit = async (): Promise<Send> => {
    const send = await open(overHttp(sockets))
    await echo(send)
    return send
  }
  const first = await visit()
  await repeat(clients - 1, CALLERS, visit)
  if (!quick) await sleep(10_000)
  const { rss } = await proxy.usage()
  await first({ id: 0, method: "ping" })
  printTable(`Resident memory, 10 s after ${clients} clients have made a call each (MB)`, [
    [flags.join(" "), (rss / MB).toFixed()]
  ])
  await sockets.destroy()
}

const inBothDirections = (measure: typeof calls) => async () => {
  await measure("stdio to HTTP", stdioToHttp)
  await measure("HTTP to stdio", httpToStdio)
}

const sections = {
  calls: inBothDirections(calls),
  starts: inBothDirections(starts),
  large: inBothDirections(large),
  idle: async () => {
    await idle(["--mode", "shared"])
    await idle(["--evict-after", "0", "--idle", "1s"])
    await idle(["--evict-after", "0"])
  }
}
for (const [name, section] of Object.entries(sections))
  if (wanted.length === 0 || wanted.includes(name)) await section()
