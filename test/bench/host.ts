/**
 * The host's CPU for a call, from `dist/` and with default options, against the SDK's bare servers. Each server has a
 * process of its own, and the load comes from another. Exits with 1 if a host takes over 1.1 times the CPU of the best
 * bare server in a session.
 *
 *     npm run build && node --import tsx test/bench/host.ts [--quick]
 */
import { fileURLToPath } from "node:url"
import { type Program, startProgram } from "./client/processes.ts"
import { interleave, printTable, ratioOf, show, summarize } from "./client/rounds.ts"

const HOSTS = { host: "host, McpServer holding its conversation", agent: "host, agentServer" }
const ERAS = [
  {
    title: "in a session",
    isModern: false,
    bare: { sdk2: "bare SDK 2.x", sdk2Json: "bare SDK 2.x, JSON replies", sdk1Json: "bare SDK 1.x, JSON replies" }
  },
  { title: "in 2026-07-28, with the conversation's delete", isModern: true, bare: { sdk2Modern: "bare SDK 2.x" } }
]
const FLOOR = { floor: "the floor: node:http and JSON alone" }
const CALLERS = [32, 1]
const SESSIONS = Math.max(...CALLERS)
const LEAST_RATIO = 0.9

const quick = process.argv.includes("--quick")
const { warmUp, rounds, millis } = quick
  ? { warmUp: 50, rounds: 1, millis: 50 }
  : { warmUp: 1500, rounds: 15, millis: 300 }

/** A program in `./host`. */
const start = (name: string): Promise<Program> =>
  startProgram(fileURLToPath(new URL(`host/${name}.js`, import.meta.url)))

interface Contender extends AsyncDisposable {
  readonly title: string
  readonly name: string
  /** Gives the server's microseconds for a call. */
  readonly run: (load: { sessions: number; calls?: number; millis?: number }) => Promise<number>
}

const prepare = async (load: Program, name: string, title: string, isModern: boolean): Promise<Contender> => {
  const server = await start("server")
  const url = await server.ask<string>("listen", name)
  const run: Contender["run"] = async (input) => {
    const before = await server.ask<number>("cpu")
    const { made } = await load.ask<{ made: number }>("run", { url, ...input })
    return ((await server.ask<number>("cpu")) - before) / made
  }
  await load.ask("open", { url, sessions: SESSIONS, isModern })
  return { ...server, title, name, run }
}

/** Gives how many times less CPU the slower host takes than the best bare server. */
const compare = async (title: string, contenders: ReadonlyArray<Contender>, sessions: number): Promise<number> => {
  const tasks = contenders.map((contender) => () => contender.run({ sessions, millis }))
  const rows = (await interleave(rounds, tasks)).map((cpu, index) => ({ ...contenders[index]!, cpu }))
  const best = rows
    .filter(({ name }) => !(name in HOSTS || name in FLOOR))
    .reduce((best, row) => (summarize(row.cpu).median < summarize(best.cpu).median ? row : best))
  printTable(`A call ${title}, ${sessions} at a time`, [
    ["", "server CPU µs", `times less than ${best.title}`],
    ...rows.map(({ title, cpu }) => [title, show(summarize(cpu)), show(ratioOf(best.cpu, cpu), 2)])
  ])
  return Math.min(...rows.filter(({ name }) => name in HOSTS).map(({ cpu }) => ratioOf(best.cpu, cpu).median))
}

for (const { title, isModern, bare } of ERAS) {
  await using load = await start("load")
  const contenders: Array<Contender> = []
  try {
    for (const [name, label] of Object.entries({ ...HOSTS, ...bare, ...FLOOR })) {
      contenders.push(await prepare(load, name, label, isModern))
    }
    // In turns as well, so that no server has sat idle for longer than another when the rounds begin.
    const warmUps = contenders.map((contender) => () => contender.run({ sessions: SESSIONS, calls: warmUp }))
    await interleave(rounds, warmUps)
    for (const sessions of CALLERS) {
      if ((await compare(title, contenders, sessions)) >= LEAST_RATIO || quick || isModern) continue
      console.error(`In a session, a host must reach ${LEAST_RATIO} times less CPU than the best bare server.`)
      process.exitCode = 1
    }
  } finally {
    await Promise.all(contenders.map((contender) => contender[Symbol.asyncDispose]()))
  }
}
