/**
 * Runs the soaks, each in a process of its own, since each measures its process's heap and sockets.
 *
 *     npm run soak -- [pools] [host] [--quick] [--seconds N]
 *
 * `--seconds` is for each soak: 60 by default, and 15 with `--quick`.
 */
import { spawnSync } from "node:child_process"
import { fileURLToPath } from "node:url"
import { parseArgs } from "node:util"

const SOAKS = ["pools", "host"]

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { quick: { type: "boolean" }, seconds: { type: "string" } }
})
const seconds = Number(values.seconds ?? (values.quick ? 15 : 60))
if (!(Number.isFinite(seconds) && seconds > 0)) throw new Error("--seconds must be a positive number")
const unknown = positionals.find((name) => !SOAKS.includes(name))
if (unknown) throw new Error(`No soak is named ${unknown}. There are: ${SOAKS.join(", ")}`)

for (const name of positionals.length > 0 ? positionals : SOAKS) {
  console.log(`\nSoaking the ${name}`)
  const path = fileURLToPath(new URL(`soak/${name}.ts`, import.meta.url))
  const args = ["--expose-gc", "--import", "tsx", path, String(seconds)]
  if (spawnSync(process.execPath, args, { stdio: "inherit" }).status !== 0) process.exitCode = 1
}
