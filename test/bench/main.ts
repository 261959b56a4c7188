/**
 * Runs the benchmarks, against `dist/`. Figures are medians, with the range of the rounds in brackets.
 *
 *     npm run bench -- [section…] [--quick] [--json FILE]
 *
 * Sections: start, calls, idle, scale, fairness, churn, large, faults and hub, or `client` for these nine; host,
 * reaper, store, replay, proxy, release. Default: all.
 * `--quick` only shows that the benchmarks run: its figures mean nothing. `--json` saves the client's figures.
 */
import { spawnSync } from "node:child_process"
import { mkdirSync, writeFileSync } from "node:fs"
import { availableParallelism, cpus } from "node:os"
import { dirname } from "node:path"
import { fileURLToPath } from "node:url"
import { parseArgs } from "node:util"
import { calls } from "./client/calls.ts"
import { churn } from "./client/churn.ts"
import { fairness } from "./client/fairness.ts"
import { faults } from "./client/faults.ts"
import { hub } from "./client/hub.ts"
import { idle } from "./client/idle.ts"
import { large } from "./client/large.ts"
import { scale } from "./client/scale.ts"
import { start } from "./client/start.ts"

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { quick: { type: "boolean", default: false }, json: { type: "string" } }
})

/** A benchmark that is a program of its own. */
const script =
  (file: string, quickArgs: ReadonlyArray<string>) =>
  (quick: boolean): undefined => {
    console.log()
    const args = ["--expose-gc", "--import", "tsx", fileURLToPath(new URL(file, import.meta.url))]
    const { status } = spawnSync(process.execPath, quick ? [...args, ...quickArgs] : args, { stdio: "inherit" })
    if (status !== 0) process.exitCode = 1
  }

const client = { start, calls, idle, scale, fairness, churn, large, faults, hub }
const sections: Record<string, (quick: boolean) => unknown> = {
  ...client,
  host: script("host.ts", ["--quick"]),
  reaper: script("reaper.ts", ["--quick"]),
  store: script("store.ts", ["memory"]),
  replay: script("replay.ts", ["--quick"]),
  proxy: script("proxy.ts", ["--quick"]),
  release: script("release.ts", ["--quick"])
}

const asked = positionals.flatMap((name) => (name === "client" ? Object.keys(client) : name))
const unknown = asked.find((name) => !Object.hasOwn(sections, name))
if (unknown) throw new Error(`No section is named ${unknown}. There are: client, ${Object.keys(sections).join(", ")}`)

const machine = `${availableParallelism()} cores of ${cpus()[0]?.model}`
const results: Record<string, unknown> = { node: process.versions.node, machine, quick: values.quick }
console.log(`Node ${process.versions.node} on ${machine}${values.quick ? ". A quick run: do not quote it." : ""}`)
for (const name of asked.length > 0 ? asked : Object.keys(sections)) results[name] = await sections[name]!(values.quick)

if (values.json) {
  mkdirSync(dirname(values.json), { recursive: true })
  writeFileSync(values.json, `${JSON.stringify(results, null, 2)}\n`)
}
