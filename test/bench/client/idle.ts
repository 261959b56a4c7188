/** Heap per idle session that has made one call and holds its GET stream. */
import { CONTENDERS, type Contender, startClient, startServer } from "./processes.ts"
import { printTable } from "./rounds.ts"

const CALLERS = 16

/** The growth from some sessions to more, which leaves out code and whatever else is paid once. */
const bytesPerSession = async (name: Contender, some: number, more: number): Promise<number> => {
  await using server = await startServer()
  const url = server.url("json")
  await using client = await startClient(name, [url])
  const heapWith = async (from: number, to: number): Promise<number> => {
    await client.ask("open", { url, from, to })
    await client.ask("run", { url, callers: CALLERS, users: to, calls: to })
    await server.holds(to)
    return client.ask<number>("heap")
  }
  const before = await heapWith(0, some)
  return ((await heapWith(some, more)) - before) / (more - some)
}

export const idle = async (quick: boolean): Promise<Record<string, number>> => {
  const [some, more] = quick ? [20, 60] : [300, 1000]
  const names = ["effect", "sdk1", "sdk2"] as const
  const bytes = await Promise.all(names.map((name) => bytesPerSession(name, some, more)))
  const better = Math.min(...bytes.slice(1))
  printTable(`Heap per idle session with its GET stream, from ${some} sessions to ${more}`, [
    ["", "KB", "share of the better official client's"],
    ...names.map((name, at) => [CONTENDERS[name], (bytes[at]! / 1000).toFixed(1), (bytes[at]! / better).toFixed(2)])
  ])
  return Object.fromEntries(names.map((name, at) => [name, bytes[at]!]))
}
