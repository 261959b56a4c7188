/**
 * Follows steps 1 and 5 of docs/tutorial.md in an empty folder, with the commands and files that the page shows. It
 * installs the repository's last commit, and needs the npm registry. `tutorial.test.ts` follows steps 2 to 4.
 */
import assert from "node:assert/strict"
import { execSync, spawnSync } from "node:child_process"
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"

const page = readFileSync("docs/tutorial.md", "utf8")
const folder = mkdtempSync(join(tmpdir(), "tutorial-"))
const project = join(folder, "shop")
process.once("exit", () => rmSync(folder, { recursive: true, force: true }))

/** The part of the page that the pattern's group captures. */
const quote = (pattern: RegExp): string => pattern.exec(page)?.[1] ?? assert.fail(`The tutorial lacks ${pattern}.`)

const runTests = (): string => {
  const command = quote(/^Run `(npx vitest.*?)`/m)
  const env = { ...process.env, NO_COLOR: "1" }
  const { stdout, stderr } = spawnSync(command, { cwd: project, shell: true, encoding: "utf8", env })
  return stdout + stderr
}

const setUp = quote(/^```sh\n(.*?)^```/ms).replace("/path/to/mcp-sessions", process.cwd())
execSync(`set -e\n${setUp}`, { cwd: folder, stdio: "inherit" })
for (const [, name, code] of page.matchAll(/Save this as `(.*?)`.*?^```ts\n(.*?)^```/gms)) {
  writeFileSync(join(project, name!), code!)
}
assert.match(runTests(), /Tests +3 passed \(3\)/)

const order = join(project, "order.ts")
const secondArgument = quote(/a second argument,\s`(.*?)`/)
writeFileSync(order, readFileSync(order, "utf8").replace(/(shop\.order\(.*)\)/, `$1, ${secondArgument})`))
const report = runTests()
assert.match(report, /Tests +1 failed \| 2 passed \(3\)/)
assert.match(report, /expected \[ 'tea', 'tea' \]/)
console.log("The tutorial's tests pass, and fail after the edit that it suggests.")
