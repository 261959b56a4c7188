/**
 * What `replay` costs, from `dist/`: the CPU of a pool and a host together for a call, the trips to a durable store, and
 * the host's memory. Exits with 1 if a call takes over 1.25 times the CPU or two more trips, or the log exceeds `maxBytes`.
 *
 *     npm run build && node --import tsx test/bench/replay.ts [--quick]
 */
import { type Program, pathOf, startProgram } from "./client/processes.ts"
import { interleave, printTable, ratioOf, show, summarize } from "./client/rounds.ts"

const MOST_CPU = 1.25
const MOST_TRIPS = 2
const MAX_BYTES = 8 * 2 ** 20

const quick = process.argv.includes("--quick")
const { rounds, calls, flood } = quick ? { rounds: 1, calls: 50, flood: 0.01 } : { rounds: 11, calls: 1000, flood: 1 }

const CASES = [
  { title: "keyed, in a session", protocol: "legacy", idempotent: false },
  { title: "keyed, in 2026-07-28", protocol: "modern", idempotent: false },
  { title: "a resumable stream", protocol: "legacy", idempotent: true }
]

interface Used {
  readonly cpu: number
  readonly trips: number
}

const programs: Array<Program> = []

const start = async (): Promise<Program> => {
  const program = await startProgram(pathOf("replayHost"))
  programs.push(program)
  return program
}

const miss = (target: string): void => {
  if (quick) return
  console.error(target)
  process.exitCode = 1
}

try {
  const pool = await start()

  /** `run` gives what both processes use for one call. */
  const startHost = async (replay: unknown, isDurable = false) => {
    const host = await start()
    const url = await host.ask<string>("listen", { replay, isDurable })
    const used = () => Promise.all([host.ask<Used>("used"), pool.ask<Used>("used")])
    const run = async (load: { readonly calls: number; readonly [option: string]: unknown }): Promise<Used> => {
      const before = await used()
      await pool.ask("call", { url, callers: 16, bytes: 20, ...load })
      const after = await used()
      const each = (name: keyof Used): number =>
        (after[0][name] + after[1][name] - before[0][name] - before[1][name]) / load.calls
      return { cpu: each("cpu"), trips: each("trips") }
    }
    return { run, heap: () => host.ask<number>("heap") }
  }

  const inMemory = [await startHost(false), await startHost(true)]
  const onStore = [await startHost(false, true), await startHost(true, true)]
  const rows = [["", "CPU µs per call, off", "on", "times", "more trips to a store"]]
  for (const { title, ...load } of CASES) {
    const tasks = inMemory.map((host) => async () => (await host.run({ ...load, calls })).cpu)
    await interleave(quick ? 1 : 5, tasks)
    const [off = [], on = []] = await interleave(rounds, tasks)
    const trips: Array<number> = []
    for (const host of onStore) {
      await host.run({ ...load, calls: 32 })
      trips.push((await host.run({ ...load, calls })).trips)
    }
    const more = trips[1]! - trips[0]!
    rows.push([title, show(summarize(off)), show(summarize(on)), show(ratioOf(on, off), 2), more.toFixed(1)])
    if (ratioOf(on, off).median > MOST_CPU) miss(`${title}: a call may take at most ${MOST_CPU} times the CPU.`)
    if (Math.round(more) > MOST_TRIPS) miss(`${title}: a call may take at most ${MOST_TRIPS} more trips.`)
  }
  printTable("Replay, pool and host together, 16 callers", rows)

  const memory = [["", "MiB more than with replay off"]]
  const [plain, bounded] = [await startHost(false), await startHost({ maxBytes: MAX_BYTES })]
  for (const [count, bytes] of [
    [20_000, 20],
    [1000, 50_000]
  ] as const) {
    const heaps: Array<number> = []
    for (const host of [plain, bounded]) {
      await host.run({ protocol: "legacy", idempotent: false, calls: count * flood, bytes })
      heaps.push(await host.heap())
    }
    const more = heaps[1]! - heaps[0]!
    memory.push([`after ${count * flood} results of ${bytes} bytes`, (more / 2 ** 20).toFixed(1)])
    if (more > MAX_BYTES) miss("The log must stay within maxBytes.")
  }
  printTable(`The host's memory, with maxBytes at ${MAX_BYTES / 2 ** 20} MiB`, memory)
} finally {
  await Promise.all(programs.map((program) => program[Symbol.asyncDispose]()))
}
