/**
 * Today's costs against those of the latest release, which is built from git history. The two take turns, and each has
 * two processes, since V8 compiles no two alike.
 *
 *     node --import tsx test/bench/release.ts [calls] [sessions] [hosts] [stores] [crowds] [--quick]
 */
import { cpSync } from "node:fs"
import { join } from "node:path"
import install from "../releases/support/install.ts"
import { ROOT, releases, today } from "../releases/support/projects.ts"
import { runRedis } from "../store/support/backstage.ts"
import { startStore } from "../support/storeServers.ts"
import { type Cost, type Program, startProgram, startServer } from "./client/processes.ts"
import { interleave, printTable, ratioOf, show, summarize } from "./client/rounds.ts"

const { warmUp, rounds, millis, scale } = process.argv.includes("--quick")
  ? { warmUp: 50, rounds: 1, millis: 30, scale: 0.02 }
  : { warmUp: 15_000, rounds: 11, millis: 300, scale: 1 }

const release = releases.at(-1)!
install()
for (const { folder } of [release, today]) cpSync(join(ROOT, "test/bench"), join(folder, "bench"), { recursive: true })

const rows = [["", "release", "today", "today, as a share"]]

/** Starts a program for each of the release, today, the release and today. */
const contest = async (path: string, ...args: Array<string>) => {
  const programs = await Promise.all(
    [release, today, release, today].map(({ folder }) => startProgram(join(folder, "bench", path), ...args))
  )
  return {
    each: (work: (program: Program) => Promise<unknown>) =>
      interleave(
        1,
        programs.map((program) => () => work(program))
      ),
    compare: async (title: string, cost: (program: Program) => Promise<number>, times = rounds) => {
      const costs = await interleave(
        times,
        programs.map((program) => () => cost(program))
      )
      const [before, now] = [0, 1].map((side) =>
        costs[side]!.map((cost, round) => (cost + costs[side + 2]![round]!) / 2)
      )
      rows.push([title, show(summarize(before!)), show(summarize(now!)), show(ratioOf(now!, before!), 2)])
    },
    [Symbol.asyncDispose]: async () => void (await Promise.all(programs.map((each) => each[Symbol.asyncDispose]())))
  }
}

const cpuOf = (input: object) => async (client: Program) => (await client.ask<Cost>("run", input)).cpu

const calls = async (): Promise<void> => {
  for (const [api, reply] of [
    ["effect", "json"],
    ["effect", "sse"],
    ["promise", "json"]
  ] as const) {
    await using server = await startServer()
    await using clients = await contest("programs/client.js", api)
    const url = server.url(reply)
    await clients.each((client) => client.ask("connect", { url }))
    await clients.each((client) => client.ask("open", { url, to: 1 }))
    await clients.each(cpuOf({ url, callers: 32, calls: 2 * warmUp }))
    for (const callers of [32, 1]) {
      await clients.compare(`µs for a call: ${api}, ${reply}, ${callers} at a time`, cpuOf({ url, callers, millis }))
    }
  }
}

const sessions = async (): Promise<void> => {
  await using server = await startServer()
  await using clients = await contest("programs/client.js", "effect")
  const url = server.url("json")
  const capacity = 1000 * scale
  await clients.each((client) => client.ask("connect", { url, options: { capacity } }))
  const heapWith = async (client: Program, from: number, to: number) => {
    await client.ask("open", { url, from, to })
    await client.ask("run", { url, callers: 16, users: to, calls: to })
    return client.ask<number>("heap")
  }
  const growth = async (client: Program) => {
    const before = await heapWith(client, 0, 0.3 * capacity)
    return ((await heapWith(client, 0.3 * capacity, capacity)) - before) / (0.7 * capacity)
  }
  await clients.compare("bytes for an idle session", growth, 1)
  const churn = { url, callers: 32, users: 1e6 }
  await clients.each(cpuOf({ ...churn, calls: warmUp / 2 }))
  await clients.compare("µs to open, call and end", cpuOf({ ...churn, calls: 400 * scale }))
}

/** `store` is the URL of one. With `countTrips`, which gives the store's total so far, trips are compared too. */
const compareHosts = async (name: string, where: string, store?: string, countTrips?: () => Promise<number>) => {
  await using load = await startProgram(join(ROOT, "test/bench/host/load.js"))
  await using hosts = await contest("host/server.js", ...(store ? [store] : []))
  const urls = new Map<Program, string>()
  const perCall = (total: (host: Program) => Promise<number>, input: object) => async (host: Program) => {
    const before = await total(host)
    const { made } = await load.ask<{ made: number }>("run", { url: urls.get(host), ...input })
    return ((await total(host)) - before) / made
  }
  const cpu = (input: object) => perCall((host) => host.ask<number>("cpu"), input)
  await hosts.each(async (host) => {
    urls.set(host, await host.ask<string>("listen", name))
    await load.ask("open", { url: urls.get(host), sessions: 32 })
  })
  await hosts.each(cpu({ sessions: 32, calls: store?.startsWith("sqlite") ? warmUp / 3 : warmUp }))
  for (const sessions of [32, 1]) {
    await hosts.compare(`µs to serve a call: ${name}, ${where}, ${sessions} at a time`, cpu({ sessions, millis }))
  }
  if (countTrips) await hosts.compare(`trips for a call: ${name}`, perCall(countTrips, { sessions: 32, millis }), 1)
}

const hosts = async (): Promise<void> => {
  for (const name of ["host", "agent"]) await compareHosts(name, "memory")
}

const stores = async (): Promise<void> => {
  const [sqlite, redis] = [await startStore("sqlite"), await startStore("redis")]
  const scriptsRun = async (): Promise<number> =>
    Number(/cmdstat_eval:calls=(\d+)/.exec((await runRedis(redis, ["INFO", "commandstats"]))[0])?.[1])
  try {
    for (const name of ["host", "agent"]) {
      await compareHosts(name, "SQLite", sqlite.url)
      await compareHosts(name, "Redis", redis.url, scriptsRun)
    }
  } finally {
    await Promise.all([sqlite.dispose(), redis.dispose()])
  }
}

const crowds = async (): Promise<void> => {
  await using pools = await contest("programs/crowd.js")
  for (const [work, among, crowd] of [
    ["timeout", "waiters", 50_000],
    ["close", "sessions", 20_000]
  ] as const) {
    await pools.each((pool) => pool.ask(work, 0))
    for (const size of [0, crowd * scale])
      await pools.compare(`µs for a ${work} among ${size} more ${among}`, (pool) => pool.ask(work, size), 1)
  }
}

const parts = { calls, sessions, hosts, stores, crowds }
const asked = Object.entries(parts).filter(([name]) => process.argv.includes(name))
for (const [, part] of asked.length > 0 ? asked : Object.entries(parts)) await part()

printTable(`CPU and heap against the release ${release.commit.slice(0, 7)}`, rows)
