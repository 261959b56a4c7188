/**
 * Runs the official conformance suite against the pool, from `dist/`: every client scenario that each revision
 * requires, and the optional ones that the pool supports. A failed check, a warning or a crash exits with 1.
 * The suite needs Node 22 or later.
 *
 *     npm run build && node test/conformance/client.ts [part of a scenario's name]
 */
import { execFile } from "node:child_process"
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs"
import { availableParallelism, tmpdir } from "node:os"
import { basename, join } from "node:path"
import { fileURLToPath } from "node:url"

const REVISIONS = ["2025-11-25", "2026-07-28"]

/**
 * Required by neither revision. The suite's other extensions are not run: DPoP needs a proof on each request, which
 * the pool does not send, and the enterprise and workload grants are a matter of the provider alone.
 */
const OPTIONAL = ["auth/client-credentials-basic", "auth/client-credentials-jwt", "json-schema-2020-12-preservation"]

interface Run {
  readonly revision: string
  readonly scenario: string
  readonly required: boolean
}

interface Result extends Run {
  readonly passed: boolean
  readonly checks: number
}

const here = (path: string): string => fileURLToPath(new URL(path, import.meta.url))
const suite = here("../../node_modules/@modelcontextprotocol/conformance")
const scratch = mkdtempSync(join(tmpdir(), "conformance-"))

const runsOf = (revision: string): Array<Run> => {
  const requirements = readFileSync(join(suite, "requirements", `${revision}.yaml`), "utf8")
  const names = /^client:\n((?: +.*\n)+)/m.exec(requirements)?.[1]?.match(/(?<=^ +- )\S+/gm)
  if (!names) throw new Error(`The suite lists no client scenarios for ${revision}`)
  return [...names, ...OPTIONAL].map((scenario) => ({ revision, scenario, required: names.includes(scenario) }))
}

const countPassedChecks = (output: string): number =>
  readdirSync(output, { recursive: true, encoding: "utf8" })
    .filter((path) => basename(path) === "checks.json")
    .flatMap((path) => JSON.parse(readFileSync(join(output, path), "utf8")) as Array<{ status: string }>)
    .filter(({ status }) => status === "SUCCESS").length

/** One process for each scenario: run together, the suite starts all clients at once and overlooks those that crash. */
const execute = (run: Run): Promise<Result> => {
  const output = mkdtempSync(join(scratch, "run-"))
  const args = [
    ["--require", here("client/loopback.cjs"), join(suite, "dist/index.js"), "client"],
    ["--command", `"${process.execPath}" "${here("client/program.js")}"`],
    ["--scenario", run.scenario, "--spec-version", run.revision, "--force"],
    ["--timeout", "120000", "--output-dir", output]
  ].flat()
  const env = { ...process.env, NODE_COMPILE_CACHE: join(scratch, "cache") }
  return new Promise((resolve) => {
    execFile(process.execPath, args, { env, timeout: 180_000 }, (error, stdout, stderr) => {
      const checks = countPassedChecks(output)
      const passed = !error && checks > 0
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

const queue = REVISIONS.flatMap(runsOf).filter(({ scenario }) => scenario.includes(process.argv[2] ?? ""))
const results: Array<Result> = []
const work = async (): Promise<void> => {
  for (let run = queue.shift(); run; run = queue.shift()) results.push(await execute(run))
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
