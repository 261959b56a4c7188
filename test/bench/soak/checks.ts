import { setTimeout as sleep } from "node:timers/promises"

export type Check = readonly [holds: boolean, claim: string]

/** Says whether the condition came to hold within about 30 seconds. */
export const until = async (condition: () => boolean): Promise<boolean> => {
  for (let waited = 0; waited < 30_000 && !condition(); waited += 20) await sleep(20)
  return condition()
}

export const print = (...cells: ReadonlyArray<string | number>): void =>
  console.log(cells.map((cell) => String(cell).padStart(12)).join(""))

/** Exits with 1 unless every check holds. */
export const report = (checks: ReadonlyArray<Check>): void => {
  for (const [holds, claim] of checks) console.log(`${holds ? "pass" : "FAIL"}  ${claim}`)
  if (checks.some(([holds]) => !holds)) process.exit(1)
}
