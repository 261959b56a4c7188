/**
 * Calls per second of the host, from `dist/` and with default options, against the SDK's bare stateful servers. Each
 * server has a process of its own, and the load comes from another. Exits with 1 if the host reaches less than 0.9
 * times the fastest of them.
 *
 *     npm run build && node --import tsx test/bench/host.ts [--quick]
 */
import { fileURLToPath } from "node:url"
import { type Program, startProgram } from "./client/processes.ts"
import { interleave, printTable, ratioOf, show, summarize } from "./client/rounds.ts"

const HOSTS = { host: "host, McpServer holding its conversation", agent: "host, agentServer" }
const BARE = { sdk2: "bare SDK 2.x", sdk2Json: "bare SDK 2.x, JSON replies", sdk1Json: "bare SDK 1.x, JSON replies" }
const CALLERS = [1, 32]
const SESSIONS = Math.max(...CALLERS)
const LEAST_RATIO = 0.9

const quick = process.argv.includes("--quick")
const { warmUp, rounds, millis } = quick
  ? { warmUp: 50, rounds: 1, millis: 50 }
  : { warmUp: 800, rounds: 15, millis: 300 }

const programs: Array<Program> = []

/** A program in `./host`. */
const start = async (name: string): Promise<Program> => {
  const program = await startProgram(fileURLToPath(new URL(`host/${name}.js`, import.meta.url)))
  programs.push(program)
  return program
}

interface Round {
  /** Calls per second. */
  readonly rate: number
  /** The server's microseconds per call. */
  readonly cpu: number
}

interface Contender {
  readonly title: string
  readonly isHost: boolean
  readonly run: (load: { sessions: number; calls?: number; millis?: number }) => Promise<Round>
}

const prepare = async (load: Program, name: string, title: string): Promise<Contender> => {
  const server = await start("server")
  const url = await server.ask<string>("listen", name)
  const run: Contender["run"] = async (input) => {
    const before = await server.ask<number>("cpu")
    const { made, seconds } = await load.ask<{ made: number; seconds: number }>("run", { url, ...input })
    return { rate: made / seconds, cpu: ((await server.ask<number>("cpu")) - before) / made }
  }
  await load.ask("open", { url, sessions: SESSIONS })
  return { title, isHost: name in HOSTS, run }
}

const compare = async (contenders: ReadonlyArray<Contender>, sessions: number): Promise<void> => {
  const tasks = contenders.map((contender) => () => contender.run({ sessions, millis }))
  const rows = (await interleave(rounds, tasks)).map((results, index) => ({
    ...contenders[index]!,
    rates: results.map(({ rate }) => rate),
    cpu: results.map(({ cpu }) => cpu)
  }))
  const fastest = rows
    .filter(({ isHost }) => !isHost)
    .reduce((best, row) => (summarize(row.rates).median > summarize(best.rates).median ? row : best))
  printTable(`Host, ${sessions} ${sessions === 1 ? "caller" : "callers with a session each"}`, [
    ["", "calls per second", "server CPU µs per call", `times the calls of ${fastest.title}`],
    ...rows.map(({ title, rates, cpu }) => [
      title,
      show(summarize(rates)),
      show(summarize(cpu)),
      show(ratioOf(rates, fastest.rates), 2)
    ])
  ])
  const misses = rows.some(({ isHost, rates }) => isHost && ratioOf(rates, fastest.rates).median < LEAST_RATIO)
  if (quick || !misses) return
  console.error(`The host must reach ${LEAST_RATIO} times the calls of the fastest bare server.`)
  process.exitCode = 1
}

try {
  const load = await start("load")
  const contenders: Array<Contender> = []
  for (const [name, title] of Object.entries({ ...HOSTS, ...BARE })) contenders.push(await prepare(load, name, title))
  // In turns as well, so that no server has sat idle for longer than another when the rounds begin.
  const warmUps = contenders.map((contender) => () => contender.run({ sessions: SESSIONS, calls: warmUp }))
  await interleave(rounds, warmUps)
  for (const sessions of CALLERS) await compare(contenders, sessions)
} finally {
  await Promise.all(programs.map((program) => program[Symbol.asyncDispose]()))
}
