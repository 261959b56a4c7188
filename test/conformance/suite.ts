/** Runs scenarios of the official conformance suite, and sums them up. The suite needs Node 22 or later. */
import { execFile } from "node:child_process"
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs"
import { availableParallelism, tmpdir } from "node:os"
import { basename, join } from "node:path"
import { fileURLToPath } from "node:url"

const REVISIONS = ["2025-11-25", "2026-07-28"] as const

type Revision = (typeof REVISIONS)[number]

export interface Leg {
  /** Which side of the protocol is under test. */
  readonly side: "client" | "server"
  /** The suite's arguments that tell it where to find that side. */
  readonly args: ReadonlyArray<string>
  /** In place of `args`, for a scenario that needs a server of its own. */
  readonly argsFor?: (scenario: string) => ReadonlyArray<string> | undefined
  /** Scenarios to run besides those that the revision requires. */
  readonly optional: (revision: Revision) => ReadonlyArray<string>
}

interface Run {
  readonly revision: Revision
  readonly scenario: string
  readonly required: boolean
}

export interface Result extends Run {
  readonly passed: boolean
  readonly checks: number
}

export const here = (path: string): string => fileURLToPath(new URL(path, import.meta.url))

const suite = here("../../node_modules/@modelcontextprotocol/conformance")

const runsOf = ({ side, optional }: Leg, revision: Revision): Array<Run> => {
  const requirements = readFileSync(join(suite, "requirements", `${revision}.yaml`), "utf8")
  const names = new RegExp(`^${side}:\\n((?: +.*\\n)+)`, "m").exec(requirements)?.[1]?.match(/(?<=^ +- )\S+/gm)
  if (!names) throw new Error(`The suite lists no ${side} scenarios for ${revision}`)
  return [...names, ...optional(revision)].map((scenario) => ({
    revision,
    scenario,
    required: names.includes(scenario)
  }))
}

const statusesIn = (output: string): Array<string> =>
  readdirSync(output, { recursive: true, encoding: "utf8" })
    .filter((path) => basename(path) === "checks.json")
    .flatMap((path) => JSON.parse(readFileSync(join(output, path), "utf8")) as Array<{ status: string }>)
    .map(({ status }) => status)

/** One process for each scenario: run together, the suite starts all clients at once and overlooks those that crash. */
const execute = (leg: Leg, run: Run, scratch: string): Promise<Result> => {
  const output = mkdtempSync(join(scratch, "run-"))
  const args = [
    [
      "--require",
      here("client/loopback.cjs"),
      join(suite, "dist/index.js"),
      leg.side,
      ...(leg.argsFor?.(run.scenario) ?? leg.args)
    ],
    ["--scenario", run.scenario, "--spec-version", run.revision, "--force"],
    ["--timeout", "120000", "--output-dir", output]
  ].flat()
  const env = { ...process.env, NODE_COMPILE_CACHE: join(scratch, "cache") }
  return new Promise((resolve) => {
    execFile(process.execPath, args, { env, timeout: 180_000 }, (error, stdout, stderr) => {
      const statuses = statusesIn(output)
      const checks = statuses.filter((status) => status === "SUCCESS").length
      // Against a server, the suite exits with 0 after a warning.
      const passed = !error && checks > 0 && !statuses.includes("WARNING") && !statuses.includes("FAILURE")
      console.log(`${passed ? "pass" : "FAIL"}  ${run.revision}  ${run.scenario} (${checks} checks)`)
      if (!passed) console.log(stdout + stderr)
      resolve({ ...run, passed, checks })
    })
  })
}

const tally = (results: ReadonlyArray<Result>): string => {
  const checks = results.reduce((sum, result) => sum + result.checks, 0)
  return `${results.filter(({ passed }) => passed).length} of ${results.length} scenarios (${checks} checks)`
}

/** Runs the scenarios whose names contain the program's argument. Sets the exit code to 1 unless all of them pass. */
export const runSuite = async (leg: Leg): Promise<ReadonlyArray<Result>> => {
  const queue = REVISIONS.flatMap((revision) => runsOf(leg, revision)).filter(({ scenario }) =>
    scenario.includes(process.argv[2] ?? "")
  )
  const scratch = mkdtempSync(join(tmpdir(), "conformance-"))
  const results: Array<Result> = []
  const work = async (): Promise<void> => {
    for (let run = queue.shift(); run; run = queue.shift()) results.push(await execute(leg, run, scratch))
  }
  try {
    await Promise.all(Array.from({ length: Math.min(availableParallelism(), 4) }, work))
  } finally {
    rmSync(scratch, { recursive: true, force: true })
  }

  for (const revision of REVISIONS) {
    const of = (required: boolean) => results.filter((each) => each.revision === revision && each.required === required)
    console.log(`${revision}: required ${tally(of(true))}, optional ${tally(of(false))}`)
  }
  if (results.length === 0 || results.some(({ passed }) => !passed)) process.exitCode = 1
  return results
}
