/** CPU from a process's start to its first result. */
import { execFile } from "node:child_process"
import { promisify } from "node:util"
import { CONTENDERS, pathOf, startServer } from "./processes.ts"
import { interleave, printTable, ratioOf, type Summary, show, summarize } from "./rounds.ts"

const STARTERS = {
  promise: CONTENDERS.promise,
  effect: `${CONTENDERS.effect}, importing "effect/Effect"`,
  index: `${CONTENDERS.effect}, importing "effect"`,
  sdk1: CONTENDERS.sdk1,
  sdk2: CONTENDERS.sdk2
}

export const start = async (quick: boolean): Promise<Record<string, Summary>> => {
  await using server = await startServer()
  const names = Object.keys(STARTERS)
  const millisOf = (name: string) => async (): Promise<number> => {
    const { stdout } = await promisify(execFile)(process.execPath, [pathOf("start"), name, server.url("json")])
    return Number(stdout) / 1000
  }
  const millis = await interleave(quick ? 1 : 15, names.map(millisOf))
  const ratios = millis.map((each) => ratioOf(each, millis[names.indexOf("sdk1")]!))
  printTable("From a process's start to its first result", [
    ["", "CPU ms", `against the ${CONTENDERS.sdk1}`],
    ...Object.values(STARTERS).map((title, at) => [title, show(summarize(millis[at]!)), show(ratios[at]!, 2)])
  ])
  return Object.fromEntries(names.map((name, at) => [name, ratios[at]!]))
}
